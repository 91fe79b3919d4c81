//! Boots one guest under QEMU, runs one command in it, and collects what came of it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use xshell::Shell;

use super::guest::{Guest, Init};
use super::kernel::Kernel;
use super::{debian, initramfs};
use crate::workspace;

const MEMORY: &str = "4G";
/// Ubuntu's list of security modules.
const LSM_WITHOUT_BPF: &str = "lsm=landlock,lockdown,yama,integrity,apparmor";
/// The exit status of `timeout` when it had to step in.
const TIMED_OUT: i32 = 124;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accelerator {
    Kvm,
    Emulation,
}

impl Accelerator {
    /// KVM if it takes `kernel` through a whole boot. Nested hosts often offer one that cannot.
    pub fn best(kernel: &Kernel) -> Self {
        let virtualises = fs::read_to_string("/proc/cpuinfo")
            .is_ok_and(|info| info.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm")));
        // With no root file system the kernel panics when it is done, and QEMU exits cleanly.
        let boots = || {
            qemu(kernel, Self::Kvm, Duration::from_secs(10))
                .args(["-append", "panic=-1"])
                .output()
                .is_ok_and(|output| output.status.success())
        };
        if virtualises && boots() { Self::Kvm } else { Self::Emulation }
    }
}

fn qemu(kernel: &Kernel, accelerator: Accelerator, limit: Duration) -> Command {
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", &limit.as_secs().to_string()])
        .args(["qemu-system-x86_64", "-nic", "none", "-nodefaults"])
        .args(["-display", "none", "-no-reboot", "-m", MEMORY])
        .args(match accelerator {
            Accelerator::Kvm => ["-accel", "kvm", "-cpu", "host"],
            // A fifth level of page tables only makes emulated memory slower.
            Accelerator::Emulation => ["-accel", "tcg", "-cpu", "max,la57=off"],
        })
        .arg("-kernel")
        .arg(&kernel.image)
        .stdin(Stdio::null());
    qemu
}

pub struct Machine {
    pub guest: &'static Guest,
    pub kernel: Kernel,
    pub accelerator: Accelerator,
    pub cpus: u16,
    pub timeout: Duration,
}

impl Machine {
    /// The output of a shell command, if the guest reports that it succeeded.
    pub fn run(&self, command: &str) -> Result<String> {
        let sh = workspace::shell()?;
        let name = self.guest.name;
        let job = workspace::target_dir().join(format!("vm/{name}-{}", process::id()));
        sh.remove_path(&job)?;
        println!("[{name}] booting {} ({:?})", self.kernel.image.display(), self.accelerator);
        self.write_job(&sh, &job, command)?;
        self.boot(&sh, &job)
            .and_then(|output| check_status(&job).map(|()| output))
            .with_context(|| format!("see {}", job.display()))
    }

    fn write_job(&self, sh: &Shell, job: &Path, command: &str) -> Result<()> {
        let init = match self.guest.init {
            Init::Bare => include_str!("init-bare.sh"),
            Init::Systemd => include_str!("init-systemd.sh"),
        };
        let mut script = String::new();
        for (variable, value) in self.guest.environment() {
            script += &format!("export {variable}={value}\n");
        }
        if self.accelerator == Accelerator::Emulation {
            script += "export EGRESS_TEST_EMULATED=1\n";
        }
        sh.write_file(job.join("init.sh"), init)?;
        sh.write_file(job.join("run.sh"), include_str!("run.sh"))?;
        sh.write_file(job.join("command.sh"), script + command)?;
        for (name, folder) in build_folders() {
            let path = folder.as_os_str().as_encoded_bytes();
            sh.write_file(job.join(format!("{name}-path")), path)?;
        }
        Ok(())
    }

    fn boot(&self, sh: &Shell, job: &Path) -> Result<String> {
        let scratch = sh.create_temp_dir()?;
        let initramfs = scratch.path().join("initramfs");
        initramfs::write(sh, &self.kernel, &initramfs)?;
        let share = Share::start(scratch.path(), job, &self.shared_folders(sh)?)?;

        let memory = format!("memory-backend-memfd,id=memory,size={MEMORY},share=on");
        let socket = format!("socket,id=share,path={}", share.socket.display());
        let console = format!("file:{}", job.join("console.log").display());
        let mut qemu = qemu(&self.kernel, self.accelerator, self.timeout)
            .args(["-smp", &self.cpus.to_string()])
            .args(["-object", &memory, "-machine", "memory-backend=memory"])
            .args(["-chardev", &socket])
            .args(["-device", "vhost-user-fs-pci,chardev=share,tag=share"])
            .args(["-serial", &console, "-serial", "stdio"])
            .args(["-append", &self.kernel_command_line(), "-initrd"])
            .arg(initramfs)
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start QEMU")?;

        let mut output = String::new();
        let serial_port = qemu.stdout.take().context("QEMU has no output")?;
        for line in BufReader::new(serial_port).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            println!("[{}] {line}", self.guest.name);
            output.extend([&line, "\n"]);
        }
        sh.write_file(job.join("output.log"), &output)?;

        let status = qemu.wait()?;
        ensure!(status.code() != Some(TIMED_OUT), "the guest timed out");
        ensure!(status.success(), "QEMU ended with {status}");
        Ok(output)
    }

    fn shared_folders(&self, sh: &Shell) -> Result<Vec<(&'static str, PathBuf)>> {
        let mut folders = vec![("root", PathBuf::from("/"))];
        folders.extend(build_folders());
        if let Some(modules) = &self.kernel.modules {
            folders.push(("modules", modules.folder()));
        }
        if let Init::Systemd = self.guest.init {
            folders.push(("layer", debian::services_layer(sh)?));
        }
        Ok(folders)
    }

    fn kernel_command_line(&self) -> String {
        let mut words = vec!["console=ttyS0", "quiet", "panic=-1", "oops=panic"];
        if self.accelerator == Accelerator::Emulation {
            // An emulated processor does not speculate, and a busy host can starve the timer test.
            words.extend(["mitigations=off", "no_timer_check"]);
            // QEMU translates a library afresh for each address that it is loaded at, so random
            // addresses make the suite take nearly twice as long.
            words.push("norandmaps");
        }
        if !self.guest.bpf_lsm {
            words.push(LSM_WITHOUT_BPF);
        }
        words.join(" ")
    }
}

/// Shared apart from the root, since they may lie on another file system or under `/tmp`.
fn build_folders() -> [(&'static str, PathBuf); 2] {
    [("checkout", workspace::root().to_owned()), ("target", workspace::target_dir())]
}

fn check_status(job: &Path) -> Result<()> {
    match fs::read_to_string(job.join("status")).as_deref().map(str::trim) {
        Ok("0") => Ok(()),
        Ok(status) => bail!("the command exited with status {status}"),
        Err(_) => bail!("the guest stopped without a verdict"),
    }
}

/// The file server behind the guest's root. It ends when this is dropped.
struct Share {
    server: Child,
    socket: PathBuf,
}

impl Share {
    fn start(scratch: &Path, job: &Path, folders: &[(&str, PathBuf)]) -> Result<Self> {
        let mount_point = scratch.join("share");
        fs::create_dir(&mount_point)?;
        let socket = scratch.join("share.sock");
        let entries = folders.iter().map(|(name, folder)| format!("{name}={}", folder.display()));
        let server = Command::new("unshare")
            .args(["--mount", "sh", "-c", include_str!("share.sh"), "share.sh"])
            .args([&mount_point, &socket, job])
            .args(entries)
            .stderr(File::create(job.join("virtiofsd.log"))?)
            .spawn()
            .context("cannot start virtiofsd")?;

        let mut share = Self { server, socket };
        let deadline = Instant::now() + Duration::from_secs(30);
        while !share.socket.exists() {
            ensure!(
                share.server.try_wait()?.is_none() && Instant::now() < deadline,
                "virtiofsd did not start"
            );
            thread::sleep(Duration::from_millis(20));
        }
        Ok(share)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        // It has usually gone already, along with QEMU.
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
