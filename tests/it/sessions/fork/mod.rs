//! What a fork has of its parent.

mod families;
mod hostile;
mod limits;
mod relatives;
mod root;

use super::*;
use crate::support::project::printed;

on_providers!([native, native_image, docker, docker_writable, kubernetes] {
    a_fork_has_the_files_and_the_shell_and_is_independent,
    files_keep_their_metadata_and_links,
});

impl<'a> Session<'a> {
    #[track_caller]
    fn forks(&self, count: usize) -> Vec<Session<'a>> {
        let forked = self.post("fork", json!({"count": count})).json();
        let session = |id: &Value| Session {
            service: self.service,
            id: id.as_str().unwrap().into(),
            opened: self.opened.clone(),
        };
        forked["ids"].as_array().unwrap().iter().map(session).collect()
    }

    #[track_caller]
    fn fork(&self) -> Session<'a> {
        self.forks(1).remove(0)
    }

    /// The message of the refusal.
    #[track_caller]
    fn cannot_fork(&self) -> String {
        let refusal = self.post("fork", json!({})).fails(409, "cannot_fork");
        refusal["error"]["message"].as_str().unwrap().into()
    }

    /// What a successful command prints in the persistent shell.
    #[track_caller]
    fn prints(&self, command: &str) -> String {
        let called = self.shell(command);
        let observation = called["observation"].as_str().unwrap();
        let heading = format!("Observation:\n{}", printed(""));
        observation.strip_prefix(&heading).unwrap_or_else(|| panic!("{observation}")).into()
    }
}

fn a_fork_has_the_files_and_the_shell_and_is_independent(provider: Provider) {
    let (service, _project) = serve(provider, json!({"sandbox": {"env": {"GONE": "1"}}}), &[]);
    let parent = Session::open(&service, "t");
    let files = "/workspace/answer /tmp/note ~/note /dev/shm/note";
    parent.prints(&format!(
        "echo 41 | tee {files}; mkdir sub; cd sub; export KEPT=1; unset GONE; umask 077
         greet() {{ echo hello; }}"
    ));
    let forks = parent.forks(2);
    let look = format!("echo $PWD $KEPT ${{GONE-unset}} $(umask) $(greet) $(cat {files})");
    for session in [&parent, &forks[0], &forks[1]] {
        assert_eq!(session.prints(&look), "/workspace/sub 1 unset 0077 hello 41 41 41 41");
    }

    parent.prints(&format!("echo 0 | tee {files}; export KEPT=2"));
    forks[0].prints(&format!("echo 42 | tee {files}; cd /tmp"));
    assert_eq!(parent.prints(&look), "/workspace/sub 2 unset 0077 hello 0 0 0 0");
    assert_eq!(forks[0].prints(&look), "/tmp 1 unset 0077 hello 42 42 42 42");
    assert_eq!(forks[1].prints(&look), "/workspace/sub 1 unset 0077 hello 41 41 41 41");
    let rewards = [&parent, &forks[0], &forks[1]].map(|session| session.grade()["reward"].take());
    assert_eq!(rewards, [0.0, 1.0, 0.5]);
}

fn files_keep_their_metadata_and_links(provider: Provider) {
    let (service, _project) = serve(provider, json!({}), &[]);
    let parent = Session::open(&service, "t");
    parent.prints(
        "mkdir -p locked/inner empty; head -c 3000000 /dev/urandom > large; ln large second
         echo secret > locked/inner/file; ln -s missing link; mkfifo -m 640 pipe; touch $'odd\\xff\\n'
         touch -d 2001-02-03 large empty; chmod 4750 large; chmod 1777 empty
         chmod 0 locked/inner/file locked/inner locked",
    );
    let look =
        "stat -c '%N %F %a %u:%g' *; stat -c %Y large empty; [ large -ef second ] && cksum large";
    let before = parent.prints(look);
    let fork = parent.fork();
    for session in [&parent, &fork] {
        assert_eq!(session.prints(look), before);
        let unlock = "for path in locked locked/inner locked/inner/file; do
            stat -c %a $path; chmod 700 $path; done; cat $path";
        assert_eq!(session.prints(unlock), "0\n0\n0\nsecret");
    }
}

#[test]
#[ignore = "needs the test images"]
fn a_posix_shell_keeps_its_state() {
    let config = json!({"sandbox": {"image": "unirun-test:busybox"}});
    let (service, _project) = serve(Provider::NativeImage, config, &[]);
    let parent = Session::open(&service, "t");
    parent.prints("cd /bin; export QUOTED=\"it's\"");
    assert_eq!(parent.fork().prints("echo $PWD; sh -c 'echo $QUOTED'"), "/bin\nit's");
}

#[test]
fn a_fork_has_the_turns_that_are_left() {
    let (service, _project) = serve(Provider::Native, json!({"max_turns": 3}), &[]);
    let parent = Session::open(&service, "t");
    parent.shell(SOLVE);
    let fork = parent.fork();
    assert_eq!(
        [fork.shell("true"), fork.shell("true")].map(|mut it| it["done"].take()),
        [false, true]
    );
    assert_eq!(parent.shell("true")["done"], false);
    let result = fork.grade();
    assert_eq!(result["agent_info"]["forked_from"], parent.id);
}

#[test]
fn a_task_with_no_sandbox_forks_on_any_provider() {
    let row = json!({"id": "sum", "prompt": "2 + 2", "answer": "4"});
    let project = Project::new(Provider::Local, json!({"name": "answer"}), &[row]);
    let service = Service::start(&project, &[]);
    let parent = Session::open(&service, "sum");
    for (session, answer, reward) in [(parent.fork(), "4", 1.0), (parent, "5", 0.0)] {
        assert_eq!(session.post("grade", json!({"answer": answer})).json()["reward"], reward);
    }
}
