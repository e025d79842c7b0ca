//! The running daemon: cycles, signals, metrics, pages and packaging.

mod chromium;
mod cycles;
mod http;
mod monitoring;
mod pace;
mod package;
mod pages;
mod rest;
mod service_manager;
mod several_daemons;
mod several_policies;
