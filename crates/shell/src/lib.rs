//! Puts values into shell text so that they stay data.
