//! Tables.

/// The first cell of each row is a name, and the others are prose.
pub fn table<const N: usize>(headers: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = rows.into_iter().map(|mut cells| {
        cells[0] = format!("`{}`", cells[0]);
        format!("| {} |", cells.map(|cell| cell.replace('|', "\\|").replace('\n', " ")).join(" | "))
    });
    let head = [format!("| {} |", headers.join(" | ")), format!("|{}", "---|".repeat(N))];
    head.into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}

pub fn codes<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> String {
    words.into_iter().map(|word| format!("`{}`", word.as_ref())).collect::<Vec<_>>().join(", ")
}
