//! A restore must end, with the right state, whatever the end of a changelog looks like.

use umavez_demo::kafka::Reader;

use crate::harness::*;

fn count_once_more(app: &App) -> String {
    app.send([("a", "")]);
    app.drain(app.counting());
    let expected = app.group().positions().unwrap()[0].1 as usize;
    app.read(&app.output, expected).into_iter().rfind(|row| row.key == "a").unwrap().value
}

#[test]
fn an_empty_changelog_and_one_that_ends_in_a_marker_are_restored() {
    let app = App::new(1);
    assert_eq!(count_once_more(&app), "1");
    assert_eq!(count_once_more(&app), "2");
    app.lose_disk();
    assert_eq!(count_once_more(&app), "3");
}

#[test]
fn a_changelog_that_ends_in_an_abort_is_restored_without_it() {
    let app = App::new(1);
    let zombie = Rival::new(&format!("{}-zombie", app.id));
    count_once_more(&app);
    zombie.write(&app.internal("state-changelog"), STORED_KEY, NINETY_NINE).abort();
    assert_eq!(count_once_more(&app), "2");
    zombie.write(&app.internal("state-changelog"), STORED_KEY, NINETY_NINE).abort();
    app.lose_disk();
    assert_eq!(count_once_more(&app), "3");
}

#[test]
fn a_restore_waits_for_a_transaction_that_is_open_on_its_changelog() {
    let app = App::new(1);
    let zombie = Rival::new(&format!("{}-zombie", app.id));
    count_once_more(&app);
    zombie.write(&app.internal("state-changelog"), STORED_KEY, NINETY_NINE);
    app.send([("a", "")]);
    let instance = app.start(app.counting());
    wait_for("the assignment", || instance.status().partitions == 1);
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert!(!instance.status().ready);
    zombie.commit();
    assert_eq!(values(&app.read(&app.output, 2)), ["1", "100"]);
    stop(instance);
}

#[test]
fn a_changelog_with_compaction_gaps_is_restored() {
    let app = App::new(1);
    let changelog = app.internal("state-changelog");
    let eager = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "100"),
    ];
    CLUSTER.create_topic(&changelog, 1, &eager).unwrap();
    let instance = app.start(app.counting());
    for count in 1..=5 {
        app.send([("a", "")]);
        app.read(&app.output, count);
    }
    wait_for("compaction", || {
        app.send([("rolls the segment", "")]);
        Reader::new(&CLUSTER, &changelog)
            .unwrap()
            .rows()
            .unwrap()
            .iter()
            .filter(|row| row.key.as_bytes() == STORED_KEY)
            .count()
            == 1
    });
    app.await_no_lag();
    stop(instance);
    app.lose_disk();
    assert_eq!(count_once_more(&app), "6");
}
