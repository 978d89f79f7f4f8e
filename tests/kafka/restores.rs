//! Restores that are long, stuck or cut short, and disks that fail.

use std::path::Path;
use std::time::Duration;

use umavez_demo::process::Signal;
use umavez_demo::purchases::Mix;

use crate::fleet::*;
use crate::harness::*;

#[test]
fn no_waiting_partitions_go_on_beside_a_restore_that_stands_still_and_says_so() {
    let mut fleet = Fleet::new(Job::Count, 1);
    fleet.start(0);
    fleet.send(100);
    fleet.await_all();
    fleet.instances[0].stop().unwrap();
    let rival = Rival::new(&format!("{}-rival", fleet.app.id));
    rival.write(&fleet.app.internal("state-changelog"), STORED_KEY, NINETY_NINE);

    fleet.start(0);
    fleet.app.send_to(0, "stuck", "");
    let mut outputs = fleet.outputs();
    // Longer than a transaction may take.
    wait_for("the restore to be stuck for a while", || {
        (1..4).for_each(|partition| fleet.app.send_to(partition, &partition.to_string(), ""));
        outputs += 3;
        fleet.await_outputs(outputs);
        std::thread::sleep(Duration::from_millis(500));
        fleet.instances[0].log().matches("the restore stands still").count() >= 3
    });
    assert_eq!(fleet.outputs(), outputs);
    assert_says(&fleet.instances[0].log(), &["the restore stands still", "state-changelog[0]@"]);
    rival.abort();
    fleet.finish(1, 0);
    assert!(!fleet.instances[0].log().contains("a transaction failed"));
}

#[test]
fn local_state_a_restore_that_was_stopped_killed_or_revoked_half_way_is_not_taken_for_whole() {
    let mut fleet = Fleet::new(Job::Count, 2);
    fleet.app.send_to(0, "a", "");
    fleet.start(0);
    fleet.await_outputs(1);
    fleet.instances[0].stop().unwrap();
    std::fs::remove_dir_all(fleet.state_dir(0)).unwrap();
    // The restore gets as far as this open transaction, which changes the count that it has just read.
    let rival = Rival::new(&format!("{}-rival", fleet.app.id));
    rival.write(&fleet.app.internal("state-changelog"), STORED_KEY, NINETY_NINE);
    fleet.app.send_to(0, "a", "");

    let run_until_stuck = |fleet: &mut Fleet| {
        // The other partitions go first, once this one has read what it can.
        let outputs = fleet.outputs();
        (1..4).for_each(|partition| fleet.app.send_to(partition, &partition.to_string(), ""));
        fleet.start(0);
        fleet.await_outputs(outputs + 3);
    };
    run_until_stuck(&mut fleet);
    fleet.instances[0].stop().unwrap();
    run_until_stuck(&mut fleet);
    fleet.instances[0].kill();
    run_until_stuck(&mut fleet);
    fleet.start(1);
    fleet.await_log(0, "handing over partitions=[0, 1]");
    fleet.await_log(1, "restored");
    fleet.instances[1].stop().unwrap();
    rival.commit();
    let output = fleet.app.read(&fleet.app.output, 11);
    assert_eq!(output.iter().filter(|row| row.key == "a").map(|row| &*row.value).collect::<Vec<_>>(), ["1", "100"]);
}

#[test]
fn once_four_instances_that_start_a_second_apart_on_a_large_changelog_settle() {
    let mut fleet = Fleet::new(Job::Count, 4);
    // Keys of 1 kB make 400 MB of state out of few records.
    let keys: Vec<_> = (0..400_000).map(|key| format!("{key:01000}")).collect();
    let send = |fleet: &Fleet, step| fleet.app.send(keys.iter().step_by(step).map(|key| (&**key, "")));
    send(&fleet, 1);
    fleet.start(0);
    fleet.app.await_no_lag();
    fleet.instances[0].stop().unwrap();
    std::fs::remove_dir_all(fleet.state_dir(0)).unwrap();

    send(&fleet, 100);
    for instance in 0..4 {
        fleet.start(instance);
        std::thread::sleep(Duration::from_secs(1));
    }
    (0..4).for_each(|instance| fleet.await_log(instance, "restored"));
    fleet.finish(1, 0);
    assert!(fleet.instances.iter().all(|instance| !instance.log().contains("went on without")));
}

fn counted_fleet() -> Fleet {
    let mut fleet = Fleet::on(&CLUSTER, Job::Count, 1, Mix { cards: 20_000, ..Mix::default() });
    fleet.send(40_000);
    fleet.start(0);
    fleet.await_all();
    fleet.instances[0].stop().unwrap();
    fleet
}

#[test]
fn nothing_silent_a_corrupt_disk_is_rebuilt_and_never_believed() {
    let mut fleet = counted_fleet();
    type Damage = fn(&mut Vec<u8>);
    let flip_a_bit: Damage = |bytes| bytes[100] ^= 1;
    // The first is met by a look-up, and the others as the database opens.
    for (file, damage) in [(".sst", flip_a_bit), (".sst", |bytes| bytes.truncate(50)), ("MANIFEST", flip_a_bit)] {
        let files = std::fs::read_dir(fleet.state_dir(0).join(&fleet.app.id).join("rocksdb")).unwrap();
        for path in files.map(|entry| entry.unwrap().path()).filter(|path| path.to_string_lossy().contains(file)) {
            let mut bytes = std::fs::read(&path).unwrap();
            damage(&mut bytes);
            std::fs::write(path, bytes).unwrap();
        }
        let rebuilds = |fleet: &Fleet| fleet.instances[0].log().matches("is damaged, and is rebuilt").count();
        let before = rebuilds(&fleet);
        fleet.send(5000);
        fleet.start(0);
        wait_for("a rebuild", || {
            if fleet.instances[0].require_alive().is_err() {
                assert_says(&fleet.instances[0].log(), &["the local state is damaged", "Start again"]);
                fleet.start(0);
            }
            rebuilds(&fleet) > before
        });
        fleet.finish(1, 0);
    }
}

#[test]
fn nothing_silent_a_full_disk_stops_the_instance_and_loses_nothing() {
    let mut fleet = counted_fleet();
    // No file may pass 64 KiB, and a write that would is refused instead of killing the process.
    let (program, dir) = (count_program(), fleet.app.dir.path().join("0"));
    let arguments = ["-c", r#"trap "" XFSZ; ulimit -f 64; exec "$0""#, program.to_str().unwrap()];
    let mut cramped = count(&fleet.app, Path::new("bash"), &arguments, &dir);
    // It fills in the save of a stop, and then in the restore that must make up for that.
    fleet.send(40_000);
    cramped.start().unwrap();
    fleet.await_all();
    cramped.signal(Signal::TERM).unwrap();
    assert_eq!(cramped.wait().unwrap().code(), Some(1));
    cramped.start().unwrap();
    assert_eq!(cramped.wait().unwrap().code(), Some(1));
    assert_eq!(cramped.log().matches("Error: RocksDB failed").count(), 2);
    assert_says(&cramped.log(), &["If the disk is full, free some space"]);

    fleet.send(5000);
    fleet.start(0);
    fleet.finish(1, 0);
    assert!(fleet.app.read(&format!("{}.{}.dlq", fleet.app.input, fleet.app.id), 0).is_empty());
}
