use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn its_provider_works_from_send_to_tail() {
    let home = tempfile::tempdir().unwrap();
    let hook = |args: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_custom-source"));
        command
            .args(args)
            .current_dir(&home)
            .env_clear()
            .env("HOME", home.path());
        command.envs(
            [
                "HOOK_SERVE__LISTEN",
                "HOOK_OPS_LISTEN",
                "HOOK_ADMIN__LISTEN",
            ]
            .map(|name| (name, "127.0.0.1:0")),
        );
        command
    };
    let output = |args| String::from_utf8(hook(args).output().unwrap().stdout).unwrap();

    let mut dev = Killed(hook(&["dev"]).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(dev.0.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("is running")));

    assert!(output(&["sources", "parcels"]).contains("HMAC_SECRET_PARCELS"));
    assert!(output(&["send", "parcels", "-H", "X-Parcels-Signature: 00"]).contains("unauthorized"));
    assert!(output(&["send", "parcels"]).contains("accepted"));
    let deadline = Instant::now() + Duration::from_secs(90);
    while !output(&["tail", "--no-follow"]).contains("parcel.delivered") {
        assert!(Instant::now() < deadline, "the event never reached core");
        thread::sleep(Duration::from_millis(25));
    }
}
