//! The way to a collector on another node: the user's own `ssh`.

use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use super::HostName;
use crate::collector;
use crate::model::Text;
use crate::os::child;
use crate::words::clipped;

/// They win over the user's configuration. Nothing may prompt, open a port or take a terminal.
const OPTIONS: [&str; 11] = [
    "BatchMode=yes",
    "RequestTTY=no",
    // It still uses a master that is there. Others would come to depend on one of ours.
    "ControlMaster=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "Compression=yes",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
];

#[derive(Clone)]
pub struct Remote {
    pub host: HostName,
    /// gpudog's name or path there.
    pub program: String,
    pub ssh_config: Option<PathBuf>,
}

impl Remote {
    pub(super) fn command(&self) -> io::Result<Command> {
        // The login shell may be csh or fish, and starts in the home folder. The `echo` ends any
        // line that a login script has left open.
        let program =
            self.program.strip_prefix("~/").map_or(self.program.clone(), |it| format!("./{it}"));
        let script = format!(
            r#"exec sh -c 'PATH="$PATH:$HOME/.local/bin:$HOME/.cargo/bin"; echo; exec "$0" {}' {}"#,
            collector::ROLE,
            shlex::try_quote(&program).map_err(io::Error::other)?
        );
        let mut ssh = Command::new("ssh");
        if let Some(file) = &self.ssh_config {
            ssh.arg("-F").arg(file);
        }
        ssh.args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        ssh.arg("--").arg(&*self.host).arg(script);
        // A jump host's ssh does not inherit BatchMode. In a session of its own it has no terminal
        // to ask on, and this denies it a window.
        ssh.env("SSH_ASKPASS_REQUIRE", "never");
        child::tie_to_parent(&mut ssh);
        Ok(ssh)
    }

    /// Why ssh ended, and what to do. `complaint` is the end of its standard error.
    pub(super) fn explain(&self, status: Option<ExitStatus>, complaint: &[u8]) -> String {
        let (host, complaint) = (&self.host, String::from_utf8_lossy(complaint));
        let last_line = complaint.lines().map(str::trim).rfind(|line| !line.is_empty());
        let said = last_line.map(|line| clipped(&Text::from(line.trim_end_matches('.')), 200));
        match (status.and_then(|status| status.code()), said) {
            (Some(127), _) if !complaint.contains("shared libraries") => format!(
                "{} is not installed there. Run `ssh {host} 'mkdir -p .local/bin; cat >.local/bin/gpudog; \
                 chmod +x .local/bin/gpudog' <\"$(command -v gpudog)\"`, or name it with --remote-path",
                self.program
            ),
            _ if complaint.contains("Host key verification failed") => {
                format!("its host key is unknown or has changed. Run `ssh {host}` once to see")
            }
            (Some(255), Some(said)) if complaint.contains("Permission denied") => format!(
                "{said}. gpudog can't ask for a password: use a key in ssh-agent, or ssh's ControlMaster"
            ),
            (_, Some(said)) => said,
            (_, None) => "the link has dropped".to_owned(),
        }
    }
}
