//! Runs jobs in phases. The queues of a phase run concurrently, and the jobs of a queue run in order.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use crate::process::{Result, format_command, get_target_directory};

pub struct Job {
    name: String,
    command: Command,
    is_prerequisite: bool,
}

impl Job {
    /// A job whose failure is reported at the end, and stops no other job.
    pub fn new(name: impl Into<String>, command: Command) -> Self {
        Self {
            name: name.into(),
            command,
            is_prerequisite: false,
        }
    }

    /// A job whose failure stops its queue and all later phases.
    pub fn new_prerequisite(name: impl Into<String>, command: Command) -> Self {
        Self {
            is_prerequisite: true,
            ..Self::new(name, command)
        }
    }

    /// Gives the job only the CPU time that other jobs leave unused.
    pub fn with_low_priority(mut self) -> Self {
        let mut nice = Command::new("nice");
        nice.args(["-n", "19"]).arg(self.command.get_program());
        nice.args(self.command.get_args());
        if let Some(directory) = self.command.get_current_dir() {
            nice.current_dir(directory);
        }
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => nice.env(name, value),
                None => nice.env_remove(name),
            };
        }
        self.command = nice;
        self
    }

    /// Runs the job. If there is a `log_path`, the output goes there and is printed when the job ends.
    fn run(&mut self, log_path: Option<&Path>) -> Result {
        let line = format_command(&self.command);
        eprintln!("$ {line}");
        if let Some(path) = log_path {
            // Reading a pipe would block until every daemon that inherited it has exited.
            let log = File::create(path)?;
            self.command.stdout(log.try_clone()?).stderr(log);
        }
        let status = self.command.status()?;
        if let Some(path) = log_path {
            let mut stderr = std::io::stderr().lock();
            writeln!(stderr, "Output of {}:", self.name)?;
            std::io::copy(&mut File::open(path)?, &mut stderr)?;
            std::fs::remove_file(path)?;
        }
        if !status.success() {
            return Err(format!("`{line}` failed with {status}").into());
        }
        Ok(())
    }
}

struct JobResult {
    name: String,
    seconds: u64,
    has_failed: bool,
    is_prerequisite: bool,
}

/// The durations and failures of the phases that have run.
#[derive(Default)]
pub struct Schedule {
    summary_lines: Vec<String>,
    failed_job_names: Vec<String>,
}

impl Schedule {
    /// Runs `queues` concurrently, and fails if a prerequisite does. Only the first queue's output is unbuffered.
    pub fn run_phase(&mut self, name: &str, queues: Vec<Vec<Job>>) -> Result {
        eprintln!("Phase: {name}");
        let start = Instant::now();
        let results: Vec<JobResult> = std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for (index, queue) in queues.into_iter().enumerate() {
                threads.push(scope.spawn(move || run_queue(index, queue)));
            }
            threads
                .into_iter()
                .flat_map(|thread| thread.join().expect("run_queue does not panic"))
                .collect()
        });
        let seconds = start.elapsed().as_secs();
        eprintln!("Phase finished in {seconds} s: {name}");
        self.summary_lines.push(format!("{seconds:>5} s  {name}"));
        for result in &results {
            if result.has_failed {
                self.failed_job_names.push(result.name.clone());
            }
            if result.seconds > 0 {
                let line = format!("{:>9} s  {}", result.seconds, result.name);
                self.summary_lines.push(line);
            }
        }
        if results.iter().any(|result| result.has_failed && result.is_prerequisite) {
            return self.check_results();
        }
        Ok(())
    }

    pub fn print_durations(&self) {
        eprintln!("{}", self.summary_lines.join("\n"));
    }

    /// Fails if any job has failed.
    pub fn check_results(&self) -> Result {
        if !self.failed_job_names.is_empty() {
            return Err(format!("failed jobs: {}", self.failed_job_names.join(", ")).into());
        }
        Ok(())
    }
}

fn run_queue(index: usize, queue: Vec<Job>) -> Vec<JobResult> {
    let log_path = get_target_directory().join(format!("xtask-{}-{index}.log", std::process::id()));
    let mut results = Vec::new();
    for mut job in queue {
        let start = Instant::now();
        let result = job.run((index > 0).then_some(&log_path));
        if let Err(error) = &result {
            eprintln!("error: {}: {error}", job.name);
        }
        results.push(JobResult {
            name: job.name,
            seconds: start.elapsed().as_secs(),
            has_failed: result.is_err(),
            is_prerequisite: job.is_prerequisite,
        });
        if result.is_err() && job.is_prerequisite {
            break;
        }
    }
    results
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::build_command;

    #[test]
    fn a_failed_job_fails_the_schedule_and_only_a_prerequisite_stops_its_queue() {
        let create_job = |name: &str| Job::new(name, build_command("false", &[]));
        let mut schedule = Schedule::default();
        let passing_job = Job::new("passing", build_command("true", &[])).with_low_priority();
        schedule.run_phase("first", vec![vec![passing_job]]).unwrap();
        schedule.check_results().unwrap();

        let queues = vec![
            vec![create_job("a"), create_job("b")],
            vec![create_job("c").with_low_priority()],
        ];
        schedule.run_phase("second", queues).unwrap();
        assert_eq!(
            schedule.check_results().unwrap_err().to_string(),
            "failed jobs: a, b, c"
        );

        let prerequisite = Job::new_prerequisite("d", build_command("false", &[]));
        let result = schedule.run_phase("third", vec![vec![prerequisite, create_job("e")]]);
        assert_eq!(result.unwrap_err().to_string(), "failed jobs: a, b, c, d");
    }
}
