//! Tests of the settings, through real files.
