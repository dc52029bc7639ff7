//! What the integration tests share: running programs under a deadline, and finding their inputs.

// Each test binary compiles this file, and uses a part of it.
#![allow(dead_code)]

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{fmt, thread};

/// Generous, since it only has to end a test that would never end by itself.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(180);

/// The binary under test.
pub const BINARY: &str = env!("CARGO_BIN_EXE_p2pfuzz");

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A schedule in `examples/cases`, by its name without `.p2p`. Relative to [`root`].
pub fn case(name: &str) -> String {
    format!("examples/cases/{name}.p2p")
}

/// A pipeline in `examples/pipelines`, by its name without `.csv`. Relative to [`root`].
pub fn pipeline(name: &str) -> String {
    format!("examples/pipelines/{name}.csv")
}

/// The files of a folder of the checkout that end in `.extension`, sorted. Relative to [`root`].
pub fn files_in(folder: &str, extension: &str) -> Vec<String> {
    let mut files: Vec<_> = (root().join(folder).read_dir().unwrap())
        .map(|entry| format!("{folder}/{}", entry.unwrap().file_name().display()))
        .filter(|path| Path::new(path).extension().is_some_and(|found| found == extension))
        .collect();
    files.sort();
    assert!(!files.is_empty(), "{folder} holds no .{extension} file");
    files
}

/// The oneCCL that `just hw-setup` installs, for `--ccl-root`.
pub fn ccl_root() -> String {
    installed(".hw/oneccl")
}

/// The Python with torch that `just hw-setup` installs, for `--python`.
pub fn python() -> String {
    installed(".hw/torch/bin/python")
}

/// Something else that `just hw-setup` installs.
pub fn installed(path: &str) -> String {
    let path = root().join(path);
    assert!(path.exists(), "{} is missing: run `just hw-setup`", path.display());
    path.display().to_string()
}

/// `p2pfuzz ARGS...`, to be run in [`root`] with no colours.
pub fn p2pfuzz(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Program {
    Program::new(BINARY).args(args)
}

/// A command line to run under a deadline.
#[must_use]
pub struct Program {
    command: Command,
    stdin: Vec<u8>,
    timeout: Duration,
}

impl Program {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        command.current_dir(root());
        for colour_setting in ["NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE"] {
            command.env_remove(colour_setting);
        }
        Self { command, stdin: Vec::new(), timeout: DEFAULT_TIMEOUT }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(key, value);
        self
    }

    pub fn dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.command.current_dir(dir);
        self
    }

    pub fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdin: bytes.into(), ..self }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// For a test that needs pipes or a process group of its own.
    pub fn into_command(self) -> Command {
        self.command
    }

    /// Runs it to its end, and panics if the deadline comes first.
    #[track_caller]
    pub fn run(self) -> Finished {
        self.spawn().wait()
    }

    /// Starts it. Its streams are files, which no forgotten grandchild can hold open against us.
    #[track_caller]
    pub fn spawn(mut self) -> Running {
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        stdin.write_all(&self.stdin).unwrap();
        stdin.rewind().unwrap();
        let line = format!("{:?}", self.command);
        let child = (self.command.stdin(stdin))
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap())
            .spawn()
            .unwrap_or_else(|cause| panic!("cannot start {line}: {cause}"));
        Running { child, line, stdout, stderr, deadline: Instant::now() + self.timeout }
    }
}

/// A started program, which is killed if the test lets go of it.
pub struct Running {
    child: Child,
    line: String,
    stdout: File,
    stderr: File,
    deadline: Instant,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let mut timed_out = false;
        let status = loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                break status;
            }
            if Instant::now() > self.deadline {
                timed_out = true;
                self.child.kill().unwrap();
            }
            thread::sleep(Duration::from_millis(2));
        };
        let (stdout, stderr) = (contents(&mut self.stdout), contents(&mut self.stderr));
        let finished = Finished { line: self.line.clone(), status, stdout, stderr };
        assert!(!timed_out, "timed out: {finished}");
        finished
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn contents(file: &mut File) -> String {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// What a program left. It displays all of that, for a failed assertion.
pub struct Finished {
    line: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts its exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "expected exit code {code} from {self}");
        self
    }

    /// Asserts that its standard output holds `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} on stdout from {self}");
        self
    }

    /// Asserts that its standard error holds `text`.
    #[track_caller]
    pub fn logs(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr from {self}");
        self
    }

    /// Its standard output, which must be one JSON value.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("{cause} in {self}"))
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { line, status, stdout, stderr } = self;
        write!(f, "{line}\n{status}\n--- stdout\n{stdout}\n--- stderr\n{stderr}")
    }
}

/// Writes `content` to `name` in `dir`, and gives its path.
pub fn write_file(dir: impl AsRef<Path>, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = dir.as_ref().join(name);
    std::fs::write(&path, content).unwrap();
    path
}
