//! Carries out commands, and gives each exactly one outcome.

use std::time::Duration;

use super::Collector;
use crate::actions::{affinity, signal};
use crate::model::{Action, BuiltIn, Command, EventKind, LaunchEvent, Outcome, Pid, StressEvent};
use crate::peers::{self, PeerService};
use crate::runner::device_lookup::AskWorkers;
use crate::runner::guard::{self, Approved};
use crate::runner::{CollectorHandle, Operation, launch, stress};
use crate::words::{FAULT_WARNING, counted};

/// Never waits, so that an abort is not held up by the command before it.
pub fn dispatch(collector: &'static Collector, command: Command) {
    let Command { id, action, confirmed } = command;
    let answer = move |outcome| collector.announce(EventKind::Outcome(id, outcome));
    let ask = |question: String| answer(Outcome::NeedsConsent(vec![question.into()]));
    let in_background = |work: Box<dyn FnOnce() + Send>| {
        if let Err(error) = collector.spawn("job", work) {
            answer(Outcome::refused(format!("Could not start a thread: {error}.")));
        }
    };
    match action {
        Action::Abort(operation) if operation.collector == Pid::own() => {
            answer(collector.operations.abort(operation));
        }
        Action::Abort(operation) if confirmed => {
            in_background(Box::new(move || answer(peers::abort(operation))));
        }
        Action::Abort(operation) => {
            ask(format!("Kernel {operation} is in the care of another gpudog."));
        }
        Action::Signal { process, signal } if confirmed => answer(signal::send(process, signal)),
        Action::Signal { process, signal } => ask(format!("{signal} goes to pid {}.", process.pid)),
        Action::Move(moves) if confirmed => {
            answer(Outcome::Moved(affinity::apply(moves)));
            collector.sampler.reread_threads();
        }
        Action::Move(moves) => {
            ask(format!("It changes the CPUs of {}.", counted(moves.len(), "thread")));
        }
        work => in_background(Box::new(move || {
            if let Err(outcome) = run_operation(collector, work, confirmed, &answer) {
                answer(outcome);
            }
        })),
    }
}

/// The error is the outcome of a job that did not start.
fn run_operation(
    collector: &'static Collector,
    action: Action,
    confirmed: bool,
    answer: &dyn Fn(Outcome),
) -> Result<(), Outcome> {
    let mut seen = collector.observe(Duration::ZERO);
    // After a pause the driver is opened anew. It settles within seconds, even if it hangs.
    while !seen.sample.is_settled(&seen.inventory) {
        std::thread::sleep(Duration::from_millis(100));
        seen = collector.observe(Duration::ZERO);
    }
    let approved = guard::review(action, confirmed, &seen, &AskWorkers)?;
    drop(seen);
    let (id, abort) = collector.operations.admit()?;
    let operation = Operation { id, collector, abort: &abort };
    if matches!(approved, Approved::Launch(..))
        && let Err(trouble) = peers::listen(&collector.operations)
    {
        collector.announce(EventKind::Notice(trouble.into()));
    }
    // In this order, or the front end would for a moment think itself idle, and free to let go.
    collector.announce(approved.announcement(id));
    answer(Outcome::Started(id));
    let ending = match approved {
        Approved::Launch(spec, target) => {
            if spec.kernel.is(BuiltIn::Fault) && target.gpu().is_some() {
                collector.announce(EventKind::Notice(FAULT_WARNING.into()));
            }
            EventKind::Launch(id, LaunchEvent::Ended(launch::run(&operation, &spec, &target)))
        }
        Approved::Stress(plan) => {
            EventKind::Stress(id, StressEvent::Ended(stress::run(&operation, &plan)))
        }
    };
    collector.operations.dismiss(id);
    // So that the screen shows the memory freed as it shows the job ended.
    collector.observe(Duration::ZERO);
    collector.announce(ending);
    Ok(())
}
