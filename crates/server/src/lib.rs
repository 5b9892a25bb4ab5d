//! What Botferry's two servers share: settings, drivers, probes and logs.
