//! The running daemon: cycles, signals, metrics, pages and packaging.

mod chromium;
mod container;
mod cycles;
mod http;
mod monitoring;
mod pace;
mod package;
mod pages;
mod progress;
mod rest;
mod service_manager;
mod several_daemons;
mod several_policies;
