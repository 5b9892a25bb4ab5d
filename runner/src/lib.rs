//! Botferry's runner: claims, materializes and executes runs.
