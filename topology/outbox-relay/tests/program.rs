//! The program with no server. This test also makes `cargo test` build it, for `tests/kafka/outbox`.

#[test]
fn with_no_settings_it_names_the_two_that_it_needs() -> std::io::Result<()> {
    let ended = std::process::Command::new(env!("CARGO_BIN_EXE_outbox-relay")).arg("run").env_clear().output()?;
    let says = String::from_utf8_lossy(&ended.stderr);
    assert_eq!((ended.status.code(), says.lines().count()), (Some(2), 2), "{says}");
    assert!(says.contains("OUTBOX_DATABASE_URL is required") && says.contains("OUTBOX_TOPIC is required"), "{says}");
    Ok(())
}
