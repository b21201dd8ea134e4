//! What the demo prints.

use std::io::IsTerminal;

use nodedrift_testkit::{Cluster, run};

pub fn heading(text: &str) {
    println!("\n# {text}");
}

/// Runs a command that must exit with this code.
pub async fn show(cluster: &Cluster, arguments: &[&str], code: i32) {
    println!("\n$ kubectl drift {}", arguments.join(" "));
    // Both streams, in the order in which a terminal would show them.
    let mut command = cluster.command("sh");
    command.args(["-c", r#"exec "$0" "$@" 2>&1"#]).arg(cluster.nodedrift(&[]).get_program()).args(arguments);
    command.current_dir(cluster.dir());
    let is_set = |name| std::env::var_os(name).is_some();
    if is_set("CLICOLOR_FORCE") || (std::io::stdout().is_terminal() && !is_set("NO_COLOR")) {
        command.env("CLICOLOR_FORCE", "1");
    }
    let output = run(command, "").await;
    print!("{}", output.stdout);
    assert_eq!(output.code, code, "the command went otherwise than the demo says");
}
