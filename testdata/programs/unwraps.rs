// One panic in each bug function. Usage: unwraps NAME
#[inline(never)]
fn bug_unwrap(name: &str) -> u32 {
    name.parse::<u32>().unwrap()
}

#[inline(never)]
fn bug_index(name: &str) -> u8 {
    name.as_bytes()[name.len() + 3]
}

#[inline(never)]
fn bug_compare(name: &str) {
    assert_eq!(name, "other");
}

fn main() {
    let name = std::env::args().nth(1).unwrap();
    match name.as_str() {
        "unwrap" => println!("{}", bug_unwrap(&name)),
        "index" => println!("{}", bug_index(&name)),
        _ => drop(std::thread::spawn(move || bug_compare(&name)).join()),
    }
}
