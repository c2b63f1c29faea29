//! gpudog's tests. Most drive the real binary, with real kernels on PoCL, and with stand-in
//! drivers for hardware that is not there. Those in `gpu` need a real one.

mod configuration;
mod contexts;
mod dashboard;
mod doctor;
mod driver_faults;
mod exports;
mod feeds;
mod frames;
mod gpu;
mod gpu_doctor;
mod gpu_recording;
mod gpu_run;
mod guards;
mod host_faults;
mod hosts;
mod launch;
mod layout;
mod lifetime;
mod owners;
mod painter;
mod parsers;
mod recordings;
mod replay;
mod rules_over_time;
mod run;
mod run_transparency;
mod serve;
mod snapshot;
mod stress;
mod support;
mod thrift;
mod topology;
mod user_kernels;
mod verdicts;
mod xids;
