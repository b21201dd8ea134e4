//! The flags that name an edit, and say how it will be applied. `plan` and `try` read the same edit from them.

use std::path::PathBuf;

use anyhow::Result;
use nodedrift_engine::preview::plan::{Applier, Edit, KUBECTL};

use super::{edit, remarks::Remarks, select};
use crate::{
    manifests::{self, Input},
    session::Session,
};

#[derive(clap::Args)]
pub struct Files {
    /// A file or directory of NodeClasses, NodePools and DriftPolicies, or - for standard input
    #[arg(long, short, value_name = "FILE|DIR|-")]
    filename: Vec<PathBuf>,
    /// Also read subdirectories
    #[arg(long, short = 'R')]
    recursive: bool,
    /// Suppose server-side apply, or with =false client-side apply [default: the tools that applied each object]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(requires = "filename")]
    server_side: Option<bool>,
    /// The field manager that will apply the files, such as helm [default: kubectl]
    #[arg(long, value_name = "NAME", requires = "server_side")]
    field_manager: Option<String>,
}

impl Files {
    /// `None` if no file is named.
    pub fn scan(&self) -> Result<Option<Input>> {
        (!self.filename.is_empty()).then(|| manifests::scan(&self.filename, self.recursive)).transpose()
    }

    pub async fn edits(&self, session: &Session, input: Input, remarks: &mut Remarks) -> Result<Vec<Edit>> {
        let manifests = select::select(session, input, remarks).await?;
        edit::resolve(session, manifests, self.applier().as_ref(), remarks).await
    }

    fn applier(&self) -> Option<Applier> {
        let manager = self.field_manager.as_deref().unwrap_or(KUBECTL);
        Some(if self.server_side? { Applier::ServerSide(manager.to_owned()) } else { Applier::client_side(manager) })
    }
}
