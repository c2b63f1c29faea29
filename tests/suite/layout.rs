//! Any size of screen, any number of GPUs and any keys, without a panic.

use std::rc::Rc;
use std::time::Duration;

use crossterm::event::{KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use gpudog::analysis::Analysis;
use gpudog::model::{Command, CommandId, GpuId, Record, Request};
use gpudog::ui::grid::Grid;
use gpudog::ui::{self, Drawn, Effect, Input, State};
use proptest::prelude::*;
use ratatui::layout::Rect;

use crate::demo;
use crate::frame_diff::text_of;
use crate::parsers::seeded;

/// Cuts the demo's eight GPUs down to `count`, or copies them up to it.
fn with_gpus(mut record: Record, count: usize) -> Record {
    fn resize<T: Clone>(gpus: &mut Vec<T>, count: usize, rename: impl Fn(&mut T, GpuId)) {
        *gpus = gpus.iter().cycle().take(count).cloned().collect();
        for (index, gpu) in gpus.iter_mut().enumerate().skip(8) {
            rename(gpu, GpuId::new(&format!("GPU-{index}")));
        }
    }
    match &mut record {
        Record::Inventory(inventory) => resize(&mut inventory.gpus, count, |gpu, id| gpu.id = id),
        Record::Sample(sample) => resize(&mut sample.gpus, count, |gpu, id| gpu.id = id),
        Record::Event(_) => {}
    }
    record
}

#[derive(Clone, Debug)]
enum Step {
    Keys(&'static str),
    Key(KeyCode),
    Click(u16, u16),
    Resize(u16, u16),
}

fn step() -> impl Strategy<Value = Step> {
    use KeyCode::{Down, End, Enter, Esc, Left, PageDown, Right, Tab, Up};
    let keys = [
        "1", "2", "3", "4", "5", "6", "l", "s", "a", "A", "x", "c", "g", "u", "U", "p", "p1\n",
        "e", "e\n", "x\n", "y", "o", "/", "?", "t", "l\n", "s\n", "模",
    ];
    prop_oneof![
        4 => prop::sample::select(keys.to_vec()).prop_map(Step::Keys),
        4 => prop::sample::select(vec![Down, Up, End, Enter, Esc, Left, Right, PageDown, Tab]).prop_map(Step::Key),
        1 => (0..100u16, 0..30u16).prop_map(|(x, y)| Step::Click(x, y)),
        1 => (1..=400u16, 1..=120u16).prop_map(|(columns, rows)| Step::Resize(columns, rows)),
        2 => (1..=30u16, 1..=12u16).prop_map(|(columns, rows)| Step::Resize(columns, rows)),
    ]
}

fn inputs(step: &Step) -> Vec<Input> {
    let key = |code: KeyCode| Input::Key(code.into());
    match *step {
        Step::Keys(keys) => keys
            .chars()
            .map(|it| key(if it == '\n' { KeyCode::Enter } else { KeyCode::Char(it) }))
            .collect(),
        Step::Key(code) => vec![key(code)],
        Step::Click(column, row) => {
            let (kind, modifiers) = (MouseEventKind::Down(MouseButton::Left), KeyModifiers::NONE);
            vec![Input::Mouse(MouseEvent { kind, column, row, modifiers })]
        }
        Step::Resize(..) => Vec::new(),
    }
}

#[test]
fn no_graph_takes_a_row_that_a_process_needs() {
    let (now, mut analysis) = (demo::START, Analysis::default());
    demo::sampled_every(Duration::from_mins(5))
        .advance(now)
        .into_iter()
        .for_each(|it| analysis.ingest(it));
    let (state, snapshot) = (State::new(Rc::default(), 0), analysis.at(now));
    for (columns, rows) in
        [80, 104, 120, 200].into_iter().flat_map(|it| (24..=60).map(move |rows| (it, rows)))
    {
        let mut grid = Grid::new(columns, rows);
        ui::draw(&mut grid, &state, &snapshot);
        let screen = text_of(&grid);
        assert!(screen.contains("Xorg"), "the last process is missing at {columns} by {rows}");
    }
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn every_frame_is_drawn_and_marked_as_a_demo(
        gpus in prop_oneof![0..=8usize, 0..=64usize],
        steps in prop::collection::vec(step(), 40),
    ) {
        let (mut now, mut analysis) = (demo::START, Analysis::default());
        let mut demo = demo::sampled_every(Duration::from_mins(5));
        let (mut state, mut drawn) = (State::new(Rc::default(), 0), Drawn::default());
        let mut area = Rect::new(0, 0, 80, 24);
        state.assume_yes = true;
        for step in steps {
            demo.advance(now).into_iter().for_each(|record| analysis.ingest(with_gpus(record, gpus)));
            let snapshot = analysis.at(now);
            for effect in inputs(&step).into_iter().flat_map(|input| ui::update(&mut state, input, &snapshot, &drawn)) {
                if let Effect::Submit { action, confirmed } = effect {
                    demo.handle(Request::Command(Box::new(Command { id: CommandId(0), action: *action, confirmed })), now);
                }
            }
            if let Step::Resize(columns, rows) = step {
                area = Rect::new(0, 0, columns, rows);
            }
            let mut grid = Grid::new(area.width, area.height);
            drawn = ui::draw(&mut grid, &state, &snapshot);
            let corner: String = text_of(&grid).chars().take(5).collect();
            prop_assert!(area.width < 7 || corner == " DEMO", "{corner:?}");
            now = now + Duration::from_millis(400);
        }
    }
}
