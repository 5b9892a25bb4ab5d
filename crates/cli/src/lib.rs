//! Run and launch bots, on a laptop or on a Botferry cluster.
