//! Slow calls, fences, and the offsets that a transaction commits.

use umavez::GroupProtocol;

use crate::harness::*;

#[test]
fn no_waiting_a_call_that_hangs_for_three_transaction_timeouts_fences_nothing() {
    let (app, calls) = (App::new(1), Calls::default());
    let instance = app.start(app.calling(&calls));
    app.send([("slow", "wait 33000"), ("slow", "behind")]);
    let mut others = 0;
    wait_for("the slow call", || {
        others += 1;
        app.send([("other", &*format!("e{others}"))]);
        app.read(&app.output, others as usize);
        std::thread::sleep(std::time::Duration::from_secs(1));
        instance.status().tally.written == others + 2
    });
    assert_eq!(instance.status().recoveries, 0);
    stop(instance);

    let output = app.read(&app.output, 0);
    let slow = values(&output).iter().position(|&value| value == "wait 33000").unwrap();
    assert!(slow > 5, "only {slow} others were committed meanwhile");
    assert_eq!(
        (output[slow + 1].value.as_str(), output.len() as u64, calls.total() as u64),
        ("behind", others + 2, others + 2)
    );
}

#[test]
fn honest_offsets_reach_the_end_of_input_that_ends_in_a_marker_or_an_abort() {
    let (app, calls) = (App::new(1), Calls::default());
    let (writer, group) = (Rival::new(&format!("{}-writer", app.id)), app.group());
    let instance = app.start(app.calling(&calls));
    writer.write(&app.input, b"a", b"committed").commit();
    wait_for("the offset after the marker", || group.positions().unwrap() == [(2, 2)]);
    writer.write(&app.input, b"a", b"aborted").abort();
    wait_for("the offset after the abort", || group.positions().unwrap() == [(4, 4)]);
    wait_for("no lag in the status", || instance.status().lag == 0);
    stop(instance);
    assert_eq!((values(&app.read(&app.output, 1)), calls.total()), (vec!["committed"], 1));
}

#[test]
fn one_owner_a_fenced_producer_commits_nothing_and_paid_once_its_answers_survive() {
    let (app, calls) = (App::new(2), Calls::default());
    let instance = app.start(app.calling(&calls));
    app.send([("a", "before")]);
    app.read(&app.output, 1);

    // After a slow commit the instance renews its producer, which may undo the fence.
    let mut sent = 1;
    wait_for("a recovery", || {
        Rival::new(&identity(app.dir.path(), &app.id));
        app.send([("a", &*format!("fenced {sent}")), ("a", &*format!("wait {}", 2000 + sent))]);
        sent += 2;
        app.await_no_lag();
        instance.status().recoveries > 0
    });
    stop(instance);
    assert_eq!((app.read(&app.output, sent).len(), calls.total()), (sent, sent));
}

#[test]
fn an_instance_with_no_partition_is_ready() {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let app = App::new(1);
        let start = |dir| {
            app.start_with(app.counting(), |config| {
                (config.group_protocol, config.state_dir) = (protocol, app.dir.path().join(dir))
            })
        };
        let first = start("first");
        wait_for("the first", || first.status().ready);
        let second = start("second");
        wait_for("the second", || second.status().ready);
        assert_eq!([&first, &second].map(|instance| instance.status().partitions), [1, 0]);
        [second, first].into_iter().for_each(stop);
    }
}

#[test]
fn paid_once_a_stop_lets_calls_finish_and_a_replay_makes_none() {
    let (app, calls) = (App::new(2), Calls::default());
    let instance = app.start(app.calling(&calls));
    app.send([("a", "wait 1500"), ("a", "quick")]);
    wait_for("both calls", || calls.total() == 2);
    stop(instance);
    assert_eq!(app.group().lag().unwrap(), 0);

    app.group().reset_to_earliest().unwrap();
    app.lose_disk();
    app.drain(app.calling(&calls));
    let output = app.read(&app.output, 4);
    assert_eq!(values(&output), ["wait 1500", "quick", "wait 1500", "quick"]);
    assert_eq!((output[3].header("umavez.generation"), calls.total()), ("1", 2));
}
