FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin nodedrift

# Has glibc, CA roots and a non-root user. The time zone database is compiled into the binary.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/nodedrift /usr/local/bin/nodedrift
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/nodedrift"]
CMD ["controller"]
