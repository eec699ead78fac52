//! The commands that change what the stub does: settings, conditions and autosteps.

use anyhow::{Context, Result, bail, ensure};
use gpu_target::{Autostep, Extent, Place, StoreWatching};
use protocol_ext::monitor::{self, Change, Launches, Setting};

use super::current::CurrentProcess;

pub fn change_setting(current: &mut CurrentProcess, setting: Setting) -> String {
    if setting == Setting::SoftwarePreemption {
        return "This has no effect. Every supported GPU preempts in hardware, so a display can share it.\n".into();
    }
    current.debugger().prefer(|preferences| match setting {
        Setting::AllWarps(is_on) => preferences.gpu.lists_all_warps = is_on,
        Setting::ApiFailures(response) => preferences.api_failures = response,
        Setting::BreakOnLaunch(which) => {
            preferences.gpu.break_on_launch = gpu_target::Launches {
                application: matches!(which, Launches::Application | Launches::All),
                system: matches!(which, Launches::System | Launches::All),
            }
        }
        Setting::Coalescing(is_on) => preferences.coalesces = is_on,
        Setting::Device(device) => preferences.gpu.only_device = device,
        Setting::DumpFile(file) => preferences.dump_file = file,
        Setting::DumpOnFault(kind) => preferences.dump_on_fault = kind,
        Setting::SoftwarePreemption => {}
        Setting::WatchStores(which) => {
            preferences.gpu.watch_stores = match which {
                monitor::StoreWatching::Always => StoreWatching::Always,
                monitor::StoreWatching::Never => StoreWatching::Never,
                monitor::StoreWatching::InGrid(grid) => StoreWatching::InGrid(grid),
            }
        }
    });
    String::new()
}

pub fn show_settings(current: &mut CurrentProcess, only: Option<&str>) -> Result<String> {
    let state = current.cuda().map_or("no process", |cuda| cuda.state());
    let preferences = current.debugger().preferences();
    let (switch, launches) = (|is_on| if is_on { "on" } else { "off" }.to_owned(), preferences.gpu.break_on_launch);
    let launches =
        ["none", "application", "system", "all"][usize::from(launches.application) + 2 * usize::from(launches.system)];
    let settings = [
        ("all_warps", switch(preferences.gpu.lists_all_warps)),
        ("api_failures", format!("{:?}", preferences.api_failures).to_lowercase()),
        ("break_on_launch", launches.into()),
        ("coalescing", switch(preferences.coalesces)),
        ("device", preferences.gpu.only_device.map_or("all".into(), |device| device.to_string())),
        ("dump_file", preferences.dump_file.clone()),
        ("dump_on_fault", preferences.dump_on_fault.map_or("off".into(), |kind| format!("{kind:?}").to_lowercase())),
        ("software_preemption", switch(false)),
        (
            "watch_stores",
            match preferences.gpu.watch_stores {
                StoreWatching::InGrid(grid) => grid.to_string(),
                other => switch(other == StoreWatching::Always),
            },
        ),
        ("state", state.into()),
    ];
    let shown = settings.iter().filter(|(name, _)| only.is_none_or(|only| only == *name));
    let text: String = shown.map(|(name, value)| format!("{name}: {value}\n")).collect();
    ensure!(!text.is_empty(), "there is no such setting; `show cuda` lists them");
    Ok(text)
}

pub fn set_arming(current: &mut CurrentProcess, is_wanted: bool) -> Result<String> {
    current.debugger().prefer(|preferences| preferences.arming.by_user = Some(is_wanted));
    if is_wanted && let Ok(pid) = current.pid() {
        current.debugger().wake(pid)?;
    }
    Ok(String::new())
}

pub fn arm_for_kernel(current: &mut CurrentProcess, kernel: String) -> Result<String> {
    current.debugger().prefer(|preferences| preferences.armed_kernels.push(kernel));
    set_arming(current, true)
}

/// With no text, the place is the focus's PC. A line alone is in the focus's file.
fn parse_place(current: &mut CurrentProcess, text: Option<&str>) -> Result<Place> {
    Ok(match text.map(str::parse).transpose()? {
        None => Place::Address(current.focus_pc()?),
        Some(Place::Line(file, line)) if file.is_empty() => {
            let pc = current.focus_pc().ok();
            let file = pc.and_then(|pc| current.cuda().ok()?.gpu_mut().source_file(pc));
            Place::Line(file.context("give the file too, as in kernel.cu:12")?, line)
        }
        Some(place) => place,
    })
}

fn pending_note(current: &mut CurrentProcess, place: &Place, extent: Extent) -> &'static str {
    let is_known = current.cuda().is_ok_and(|cuda| !cuda.gpu_mut().instructions_at(place, extent).is_empty());
    if is_known { "" } else { " No GPU code is known there yet." }
}

pub fn set_condition(current: &mut CurrentProcess, place: &str, expression: Option<&str>) -> Result<String> {
    let (place, expression) =
        (parse_place(current, Some(place))?, expression.map(str::parse::<gpu_target::Expression>).transpose()?);
    let text = match &expression {
        Some(test) => format!(
            "Breakpoints at {place} stop only where {test}.{}\n",
            pending_note(current, &place, Extent::Instructions(1))
        ),
        None => format!("Breakpoints at {place} have no condition of warpstub's.\n"),
    };
    current.debugger().prefer(|preferences| {
        preferences.gpu.conditions.retain(|(other, _)| *other != place);
        preferences.gpu.conditions.extend(expression.map(|test| (place, test)));
    });
    Ok(text)
}

pub fn add_autostep(
    current: &mut CurrentProcess,
    place: Option<&str>,
    count: u64,
    counts_instructions: bool,
) -> Result<String> {
    ensure!(!current.debugger().target().is_file(), "a core dump cannot be run, so an autostep would do nothing");
    let (place, extent) = (
        parse_place(current, place)?,
        if counts_instructions { Extent::Instructions(count) } else { Extent::Lines(count) },
    );
    let number = current.debugger().preferences().autosteps_made + 1;
    let new = Autostep { number, place, extent, is_enabled: true };
    for old in current.debugger().preferences().gpu.autosteps.clone() {
        let share_code = current.cuda().is_ok_and(|cuda| {
            !cuda
                .gpu_mut()
                .instructions_at(&old.place, old.extent)
                .is_disjoint(&cuda.gpu_mut().instructions_at(&new.place, extent))
        });
        if share_code || new.overlaps_by_name(&old) {
            bail!("that overlaps autostep {}, at {} for {}; delete that one first", old.number, old.place, old.extent);
        }
    }
    let text =
        format!("Autostep {number} at {} for {extent}.{}\n", new.place, pending_note(current, &new.place, extent));
    current.debugger().prefer(|preferences| {
        preferences.autosteps_made = number;
        preferences.gpu.autosteps.push(new);
    });
    Ok(text)
}

/// With no numbers, every autostep is changed.
pub fn change_autosteps(current: &mut CurrentProcess, change: Change, numbers: &[u32]) -> Result<String> {
    let autosteps = &current.debugger().preferences().gpu.autosteps;
    let exists = |number: &&u32| autosteps.iter().any(|autostep| autostep.number == **number);
    if let Some(missing) = numbers.iter().find(|number| !exists(number)) {
        bail!("there is no autostep {missing}; `info autosteps` lists them");
    }
    current.debugger().prefer(|preferences| {
        preferences.gpu.autosteps.retain_mut(|autostep| {
            let is_chosen = numbers.is_empty() || numbers.contains(&autostep.number);
            autostep.is_enabled = if is_chosen { change == Change::Enable } else { autostep.is_enabled };
            !(is_chosen && change == Change::Delete)
        })
    });
    Ok(String::new())
}
