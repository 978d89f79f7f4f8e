//! A program reads its stores, and finds the instance that has a key.

use std::sync::atomic::{AtomicBool, Ordering};

use umavez::{Instance, Partition, QueryError, Store};
use umavez_demo::RUNTIME;

use crate::harness::*;
use crate::proxy::{Api, Proxy, Side};

fn counts(instance: &Instance) -> Store<u64> {
    instance.store("counts").unwrap()
}

#[test]
fn each_key_is_read_at_its_owner_which_any_instance_can_name() {
    let app = App::new(4);
    let start = |name: &str| {
        app.start_with(app.counting(), |config| {
            config.state_dir.push(name);
            (config.address, config.threads) = (Some(name.to_owned()), 2);
        })
    };
    let (first, second) = (start("first:80"), start("second:80"));
    wait_for("a share each", || {
        [&first, &second].map(|it| (it.status().ready, it.status().partitions)) == [(true, 2); 2]
    });
    let keys: Vec<_> = (0..200).map(|number| format!("k{number}")).collect();
    app.send(keys.iter().chain(&keys[..50]).map(|key| (&**key, "")));
    app.read(&app.output, 250);

    let stores = [("first:80", counts(&first)), ("second:80", counts(&second))];
    RUNTIME.block_on(async {
        for (number, key) in keys.iter().enumerate() {
            let owner = stores[0].1.owner_of(key).await.unwrap();
            for (address, store) in &stores {
                match store.get(key).await {
                    Ok(count) => assert_eq!(
                        (count, owner.address.as_deref()),
                        (Some(1 + u64::from(number < 50)), Some(*address))
                    ),
                    Err(QueryError::Elsewhere(other)) => {
                        assert!(other.address == owner.address && other.address.unwrap() != *address)
                    }
                    Err(error) => panic!("{error}"),
                }
            }
        }
    });

    stop(second);
    wait_for("the handover", || first.status().ready && first.status().partitions == 4);
    let (store, mut read) = (counts(&first), Vec::new());
    let mut next = Some(b"k1".to_vec());
    while let Some(from) = next {
        let page = RUNTIME.block_on(store.range(from..=b"k2".to_vec(), 7)).unwrap();
        assert_eq!(page.partitions, [0, 1, 2, 3].map(Partition));
        read.extend(page.entries.into_iter().map(|(key, _)| String::from_utf8(key).unwrap()));
        next = page.next;
    }
    let mut expected: Vec<_> = keys.into_iter().filter(|key| key.starts_with("k1") || key == "k2").collect();
    expected.sort();
    assert_eq!((read, RUNTIME.block_on(store.get("absent"))), (expected, Ok(None)));
    assert!(matches!(RUNTIME.block_on(stores[1].1.get("k1")), Err(QueryError::Unavailable(_))));
    stop(first);
}

#[test]
fn a_count_is_not_given_while_its_commit_is_held_up() {
    let (app, proxy) = (App::new(1), Proxy::start(&CLUSTER));
    let instance = app.start_with(app.counting(), |config| config.brokers.clone_from(&proxy.address));
    app.send([("a", "")]);
    app.read(&app.output, 1);
    let (store, is_released) = (counts(&instance), AtomicBool::new(false));
    wait_for("a quiet moment", || instance.diagnosis().condition == umavez::Condition::Healthy);
    let trap = proxy.trap_containing(Api::Produce, Side::Request, STORED_KEY);
    app.send([("a", "")]);
    let held = trap.wait();
    std::thread::scope(|scope| {
        let asked = scope.spawn(|| {
            wait_for("the count", || RUNTIME.block_on(store.get("a")).is_ok_and(|count| count == Some(2)));
            is_released.load(Ordering::SeqCst)
        });
        std::thread::sleep(std::time::Duration::from_secs(1));
        is_released.store(true, Ordering::SeqCst);
        drop(held);
        assert!(asked.join().unwrap(), "a count was given before its commit");
    });
    stop(instance);
}

#[test]
fn readers_that_never_pause_leave_time_for_the_work() {
    let app = App::new(1);
    let keys: Vec<_> = (0..20_000).map(|number| number.to_string()).collect();
    app.send(keys.iter().map(|key| (&**key, "")));
    let instance = app.start(app.counting());
    app.read(&app.output, keys.len());
    let read_for_ever = |store: Store<u64>| {
        RUNTIME.spawn(async move { while !matches!(store.range("".., 1).await, Err(QueryError::Invalid(_))) {} })
    };
    let readers = [(); 8].map(|()| read_for_ever(counts(&instance)));
    std::thread::sleep(std::time::Duration::from_millis(500));
    app.send([("late", "")]);
    app.read(&app.output, keys.len() + 1);
    readers.iter().for_each(tokio::task::JoinHandle::abort);
    stop(instance);
}

#[test]
fn a_wrong_name_type_limit_or_partitioner_is_refused_and_never_taken_for_an_absent_key() {
    let app = App::new(4);
    (0..40).for_each(|number| app.send_to(0, &format!("k{number}"), ""));
    let instance = app.start(app.counting());
    app.read(&app.output, 40);
    assert_says(&instance.store::<u64>("cuonts").unwrap_err().to_string(), &["/counts"]);
    assert_says(&instance.store::<i64>("counts").unwrap_err().to_string(), &["holds u64, not i64"]);
    let store = instance.store::<u64>(&format!("{}/counts", app.input)).unwrap();
    let own = store.clone().partitioned_by(|_, _| Partition(0));
    RUNTIME.block_on(async {
        assert!(matches!(store.range("".., 10_001).await, Err(QueryError::Invalid(_))));
        let mut refusals = 0;
        for key in (0..40).map(|number| format!("k{number}")) {
            assert_eq!(own.get(&key).await, Ok(Some(1)));
            match store.get(&key).await {
                Err(QueryError::Invalid(why)) if why.contains("partitioned_by") => refusals += 1,
                other => assert_eq!(other, Ok(Some(1))),
            }
        }
        assert!(refusals > 0);
    });
    stop(instance);
}
