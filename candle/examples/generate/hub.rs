//! Downloads a model's files to the usual cache.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hf_hub::HFClientSync;
use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

struct Bar(ProgressBar);

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.0.set_position(*bytes_completed),
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}

/// What gives the path of each file of a model.
pub fn downloader(owner: &str, name: &str) -> Result<impl Fn(&str) -> Result<PathBuf>> {
    let repository = HFClientSync::new()?.model(owner, name);
    let style = ProgressStyle::with_template("{msg} {bar:40} {bytes}/{total_bytes}")?;
    Ok(move |file: &str| {
        let bar = ProgressBar::no_length().with_style(style.clone()).with_message(file.to_owned());
        let progress = Progress::new(Bar(bar.with_finish(ProgressFinish::AndClear)));
        let path = repository.download_file().filename(file).progress(progress).send();
        path.with_context(|| format!("{} is no folder, and the hub did not give its {file}", repository.repo_path()))
    })
}
