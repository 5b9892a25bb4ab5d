//! The launch that a schedule or a webhook keeps, on the command line.

use botferry_bundle::Frozen;
use botferry_publisher::{ApiError, request::LaunchRequest};
use clap::{ArgMatches, Args, Command, Error, FromArgMatches};

use crate::args::Launch;

/// The options of `launch`. Without `BOT`, an update keeps the stored launch.
pub struct StoredLaunch(Option<Launch>);

impl StoredLaunch {
    /// With the bytes to upload, if `BOT` is a path.
    pub fn request(mut self) -> Result<(Option<LaunchRequest>, Option<Frozen>), ApiError> {
        self.0.iter_mut().try_for_each(|launch| launch.repository.check_storable())?;
        let (request, frozen) = self.0.map(Launch::request).transpose()?.unzip();
        Ok((request, frozen.flatten()))
    }
}

impl Args for StoredLaunch {
    fn augment_args(command: Command) -> Command {
        let own = Launch::augment_args(Command::new("launch"));
        let arguments =
            own.get_arguments().cloned().map(|argument| match argument.get_id().as_str() {
                "bot" => argument.required(false),
                "idempotency_key" => argument.hide(true).requires("bot"),
                _ => argument.requires("bot").help_heading("The launch"),
            });
        command.args(arguments)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for StoredLaunch {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        matches.contains_id("bot").then(|| Launch::from_arg_matches(matches)).transpose().map(Self)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}
