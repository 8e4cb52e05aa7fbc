// A Rust program that faults inside a closure.
use std::hint::black_box;

struct Table(Vec<usize>);

impl Table {
    #[inline(never)]
    fn sum(&self) -> u32 {
        self.0.iter().map(|&at| unsafe { *(at as *const u32) }).sum()
    }
}

fn main() {
    println!("{}", black_box(Table(vec![8, 16])).sum());
}
