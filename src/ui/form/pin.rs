//! The form that pins threads.

use super::{Field, Form, FormError};
use crate::analysis::placement::Goal;

const LIST: &str = "a list of CPUs";
const NEAR: &str = "the CPUs near its GPU";
const SPREAD: &str = "an idle core for each that collides";
const ONE: &str = "the selected thread";
const WHICH: &str = "threads";

pub fn form(has_thread: bool) -> Form {
    let which: &[&str] =
        if has_thread { &[ONE, "all of its process"] } else { &["all of the process"] };
    let fields = vec![
        Field::choice("pin to", "Enter shows what would change.", &[LIST, NEAR, SPREAD]),
        Field::typed("CPUs", "Like 0-3,8. Enter shows what would change.", "")
            .shown_if(|form| form.value("pin to") == LIST),
        Field::choice(WHICH, "", which),
    ];
    Form { title: "Pin threads", fields, focus: 1, error: None, on_change: |_| () }
}

/// Returns the goal, and whether it applies only to the selected thread.
pub fn goal(form: &Form) -> Result<(Goal, bool), FormError> {
    let goal = match form.value("pin to") {
        NEAR => Goal::NearGpu,
        SPREAD => Goal::Spread { all_cpus: false },
        _ => Goal::Cpus(form.read("CPUs", str::parse)?),
    };
    Ok((goal, form.value(WHICH) == ONE))
}
