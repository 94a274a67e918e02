"""The registry of fuzz targets, with the number of cases of each in a full run."""

from tests.fuzzing import documents, options, recordings, settings, streams
from tests.fuzzing.harness import get_target_name

CASE_COUNTS = {
    streams.fuzz_spi_bytes: 20_000,
    streams.fuzz_spi_replies: 1000,
    streams.fuzz_ft300_stream: 5000,
    streams.fuzz_csv_from_serial: 5000,
    streams.fuzz_csv_from_udp: 5000,
    streams.fuzz_console_requests: 1000,
    documents.fuzz_libraries: 3000,
    documents.fuzz_skills: 2000,
    documents.fuzz_manifests: 2000,
    settings.fuzz_rig_files: 5000,
    settings.fuzz_rig_runs: 1500,
    settings.fuzz_ontologies: 1000,
    settings.fuzz_spray_jobs: 2000,
    settings.fuzz_spray_plans: 60,
    recordings.fuzz_csv_recordings: 5000,
    recordings.fuzz_label_files: 3000,
    recordings.fuzz_run_logs: 2000,
    recordings.fuzz_log_reports: 60,
    recordings.fuzz_ros_bags: 500,
    options.fuzz_numeric_options: 400,
}
TARGETS = {get_target_name(target): target for target in CASE_COUNTS}
