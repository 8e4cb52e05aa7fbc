// Two threads each take a mutex, and then the other's.
use std::sync::{Barrier, Mutex};

static ACCOUNTS: Mutex<()> = Mutex::new(());
static JOURNAL: Mutex<()> = Mutex::new(());

fn transfer(together: &Barrier) {
    let _held = ACCOUNTS.lock();
    together.wait();
    let _wanted = JOURNAL.lock();
}

fn audit(together: &Barrier) {
    let _held = JOURNAL.lock();
    together.wait();
    let _wanted = ACCOUNTS.lock();
}

fn main() {
    let together = Barrier::new(2);
    println!("ready");
    std::thread::scope(|scope| {
        scope.spawn(|| transfer(&together));
        audit(&together);
    });
}
