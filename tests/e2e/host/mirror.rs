//! A download site on loopback, which serves one file and one checksum at any path, or one file at one path.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{StatusCode, Uri},
};
use nodedrift_testkit::cloud::Server;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

type Files = Arc<Mutex<HashMap<String, Bytes>>>;

pub struct Mirror {
    pub server: Server,
    files: Files,
}

impl Mirror {
    pub async fn start() -> Self {
        // The layouts of paths have a test of their own.
        let serve = async |State(files): State<Files>, uri: Uri| {
            let name = if uri.path().ends_with(".sha256") { "sum" } else { "file" };
            let files = files.lock().await;
            files.get(uri.path()).or(files.get(name)).cloned().ok_or(StatusCode::NOT_FOUND)
        };
        let files = Files::default();
        Self { server: Server::start(Router::new().fallback(serve).with_state(files.clone()), None).await, files }
    }

    pub async fn offer(&self, file: Vec<u8>) {
        self.offer_with(&hex::encode(Sha256::digest(&file)), file).await;
    }

    /// Serves this one path, and nothing else.
    pub async fn offer_only(&self, path: &str, file: Vec<u8>) {
        *self.files.lock().await = [(path.to_owned(), file.into())].into();
    }

    pub async fn offer_with(&self, checksum: &str, file: Vec<u8>) {
        *self.files.lock().await =
            [("sum".to_owned(), Bytes::from(checksum.to_owned())), ("file".to_owned(), file.into())].into();
    }
}

/// Says that it is this version, and neither starts nor says why, so that no rehearsal finds it out.
pub fn dud(version: &str) -> Vec<u8> {
    format!("#!/bin/sh\n[ \"$1\" = --version ] && echo Kubernetes v{version}\n").into_bytes()
}

/// Names are written as given, `..` and all.
pub fn tarball(entries: &[(&str, tar::EntryType, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none()));
    for (name, kind, data) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(*kind);
        header.set_size(data.len() as u64);
        header.set_cksum();
        archive.append(&header, *data).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}
