//! Forms whose defaults run on Enter.

pub mod launch;
pub mod pin;
pub mod stress;

use std::str::FromStr;

use crossterm::event::KeyCode;

use crate::model::{Api, Inventory, Text};

const MAX_ENTRY: usize = 4096;
const DEVICE: &str = "device";
const API: &str = "API";

pub struct Field {
    pub label: &'static str,
    pub hint: &'static str,
    pub entry: Entry,
    /// Hidden unless this holds.
    shown_if: fn(&Form) -> bool,
}

pub enum Entry {
    /// Each option is a value and how it is shown.
    Choice { options: Vec<(String, String)>, chosen: usize },
    /// The default stands until something is typed, so nothing has to be deleted first. So does
    /// what was typed last time, or "5s" after "2s" would be read as 7 s.
    Typed { typed: String, default: &'static str, is_old: bool },
}

impl Field {
    fn choice(label: &'static str, hint: &'static str, options: &[&str]) -> Self {
        let options = options.iter().map(|&option| (option.into(), option.into())).collect();
        Self { label, hint, entry: Entry::Choice { options, chosen: 0 }, shown_if: |_| true }
    }

    fn typed(label: &'static str, hint: &'static str, default: &'static str) -> Self {
        Self {
            label,
            hint,
            entry: Entry::Typed { typed: String::new(), default, is_old: false },
            shown_if: |_| true,
        }
    }

    fn device() -> Self {
        Self::choice(DEVICE, "The default is the first that CUDA_VISIBLE_DEVICES allows.", &[""])
    }

    fn api() -> Self {
        Self::choice(
            API,
            "By default CUDA on an NVIDIA GPU, and OpenCL elsewhere.",
            &["default", "CUDA", "OpenCL"],
        )
    }

    fn shown_if(self, shown_if: fn(&Form) -> bool) -> Self {
        Self { shown_if, ..self }
    }

    fn value(&self) -> &str {
        match &self.entry {
            Entry::Choice { options, chosen } => &options[*chosen].0,
            Entry::Typed { typed, default, .. } if typed.trim().is_empty() => default,
            Entry::Typed { typed, .. } => typed.trim(),
        }
    }
}

/// A field's label, and what is wrong with it.
pub struct Mistake(&'static str, String);

impl Mistake {
    /// A whole sentence, about no one field.
    pub fn general(problem: String) -> Self {
        Self("", problem)
    }
}

pub struct Form {
    pub title: &'static str,
    fields: Vec<Field>,
    /// Among those shown.
    pub focus: usize,
    pub error: Option<Text>,
    /// Keeps defaults and hints in step with what has been chosen.
    adjust: fn(&mut Form),
}

pub fn edit(text: &mut String, key: KeyCode, longest: usize) {
    match key {
        KeyCode::Char(typed) if text.len() < longest && !typed.is_control() => text.push(typed),
        KeyCode::Backspace => drop(text.pop()),
        KeyCode::Delete => text.clear(),
        _ => {}
    }
}

impl Form {
    pub fn shown(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| (field.shown_if)(self))
    }

    fn field_mut(&mut self, label: &str) -> &mut Field {
        self.fields.iter_mut().find(|field| field.label == label).expect("the form has it")
    }

    fn value(&self, label: &str) -> &str {
        self.fields.iter().find(|field| field.label == label).expect("the form has it").value()
    }

    /// What was typed last time stays. `device` is as `--device` would name it.
    pub fn open(&mut self, inventory: &Inventory, device: Option<&str>) {
        (self.focus, self.error) = (0, None);
        for field in &mut self.fields {
            if let Entry::Typed { is_old, .. } = &mut field.entry {
                *is_old = true;
            }
        }
        let device = device.unwrap_or(self.value(DEVICE)).to_owned();
        self.list_devices(inventory, &device);
    }

    /// OpenCL's devices may be found only after the form has opened.
    pub fn refresh(&mut self, inventory: &Inventory) {
        let device = self.value(DEVICE).to_owned();
        self.list_devices(inventory, &device);
    }

    fn list_devices(&mut self, inventory: &Inventory, wanted: &str) {
        let gpus = inventory.gpus.iter().map(|gpu| {
            (
                gpu.index.to_string(),
                format!("GPU {}  {}", gpu.index, gpu.short_name().unwrap_or("")),
            )
        });
        let others = (inventory.other_devices()).map(|device| {
            (device.address.to_string(), format!("{}  {}", device.address, device.name))
        });
        let default = (String::new(), "default".to_owned());
        let options: Vec<_> = std::iter::once(default).chain(gpus).chain(others).collect();
        let chosen = options.iter().position(|(value, _)| value == wanted).unwrap_or(0);
        self.field_mut(DEVICE).entry = Entry::Choice { options, chosen };
    }

    pub fn press(&mut self, key: KeyCode) {
        let labels: Vec<_> = self.shown().map(|field| field.label).collect();
        let round =
            |at: usize, count: usize, forward| (at + if forward { 1 } else { count - 1 }) % count;
        self.error = None;
        match (key, &mut self.field_mut(labels[self.focus]).entry) {
            (KeyCode::Down | KeyCode::Tab, _) => self.focus = round(self.focus, labels.len(), true),
            (KeyCode::Up | KeyCode::BackTab, _) => {
                self.focus = round(self.focus, labels.len(), false);
            }
            (
                KeyCode::Left | KeyCode::Right | KeyCode::Char(' '),
                Entry::Choice { options, chosen },
            ) => {
                *chosen = round(*chosen, options.len(), key != KeyCode::Left);
            }
            (_, Entry::Typed { typed, is_old, .. }) => {
                if std::mem::take(is_old) && matches!(key, KeyCode::Char(_)) {
                    typed.clear();
                }
                edit(typed, key, MAX_ENTRY);
            }
            _ => {}
        }
        (self.adjust)(self);
    }

    /// A click selects a field, and a second one turns its choice.
    pub fn click(&mut self, index: usize) {
        if self.focus == index {
            self.press(KeyCode::Right);
        } else if index < self.shown().count() {
            self.focus = index;
        }
    }

    pub fn point_at(&mut self, Mistake(label, problem): Mistake) {
        let position = self.shown().position(|field| field.label == label);
        self.focus = position.unwrap_or(self.focus);
        self.error =
            Some(if label.is_empty() { problem } else { format!("{label}: {problem}.") }.into());
    }

    fn read<T>(
        &self,
        label: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, Mistake> {
        parse(self.value(label)).map_err(|problem| Mistake(label, problem))
    }

    /// None for a field left empty.
    fn optional<T>(
        &self,
        label: &'static str,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Mistake> {
        self.read(label, |text| (!text.is_empty()).then(|| parse(text)).transpose())
    }

    /// Words, quoted as in a shell.
    fn list<T: FromStr<Err = String>>(&self, label: &'static str) -> Result<Vec<T>, Mistake> {
        self.read(label, |text| {
            let words = shlex::split(text).ok_or("a quote is not closed")?;
            words.iter().map(|word| word.parse()).collect()
        })
    }

    fn count(&self, label: &'static str) -> Result<u32, Mistake> {
        self.read(label, |text| text.parse().map_err(|_| format!("{text:?} is not a whole number")))
    }

    fn api(&self) -> Option<Api> {
        [Api::Cuda, Api::OpenCl].into_iter().find(|api| api.to_string() == self.value(API))
    }
}
