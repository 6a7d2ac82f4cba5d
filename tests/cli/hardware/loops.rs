//! Loops on the real CPU: `sim snippet --measure` and `sim model test`.

use crate::support::{Workshop, assert_contains, repository};

fn measure(shop: &Workshop, assembly: &str) -> &'static str {
    shop.write("loop.s", assembly);
    "sim snippet loop.s --measure --model skylake"
}

#[test]
fn a_measured_loop_runs_with_its_own_counter_stack_and_data() {
    let shop = Workshop::new();
    for assembly in [
        "top: imul rax, rax\nimul rax, rax\ndec edi\njnz top",
        "top: add rax, [rsi]\nmov rcx, [rcx]\nadd rsi, 8\ncmp rsi, rdx\njb top",
        "top: push rax\ncall leaf\npop rax\ninc ecx\ncmp ecx, 9\njne top\nret\nleaf: ret",
    ] {
        let report = shop.json(&format!("{} --offset 0,60", measure(&shop, assembly)));
        // Null is the answer of a machine that is never quiet.
        let timed = report["points"][1].get("measured_cycles_per_iteration").unwrap();
        assert!(timed.is_null() || timed.as_f64().unwrap() > 0.0, "{assembly}: {timed}");
    }
}

#[test]
fn a_loop_that_cannot_be_timed_is_told_why() {
    let shop = Workshop::new();
    for (assembly, reason) in [
        ("top: cmp byte ptr [rsi], 0\njne top", "cannot be made to end"),
        ("top: syscall\ndec edi\njnz top", "byte 0 enters the kernel"),
        ("top: test esi, esi\njnz over\nnop\nover: dec edi\njnz top", "branch at byte 2 does not go the way"),
        ("top: xor eax, eax\nmov ecx, [rax]\ndec edi\njnz top", "null pointer"),
        ("top: xor ecx, ecx\ndiv ecx\ndec edi\njnz top", "dies of SIGFPE"),
    ] {
        assert_contains(&shop.fail(2, measure(&shop, assembly)), reason);
    }
}

#[test]
fn saved_timings_give_the_report_that_timing_gave() {
    let shop = Workshop::new();
    let timed = shop.json("sim model test --loops 7 --reduce 0 --save here.csv --model zen3");
    assert_eq!(shop.json("sim model test --timings here.csv --model zen3"), timed);
    let saved = std::fs::read_to_string(shop.path("here.csv")).unwrap();
    shop.write("resaved.csv", format!("\u{feff}\r\n{}", saved.to_uppercase().replace(',', ";").replace('\n', "\r\n")));
    assert_eq!(shop.json("sim model test --timings resaved.csv --model zen3"), timed);
    shop.write("stale.csv", "seed,number,offset,code,cycles\r\n1,0,8,00000000,1.0\r\n");
    assert_contains(&shop.fail(2, "sim model test --timings stale.csv"), "loop 0 is not the one");
}

#[test]
fn emerald_rapids_predicts_the_kernels_that_nothing_was_fitted_to() {
    let shop = Workshop::new();
    let all = std::fs::read_to_string(repository("benchmarks/timings/kernels-emeraldrapids.csv")).unwrap();
    shop.write("some.csv", all.split_inclusive('\n').take(1 + 35 * 4).collect::<String>());
    let error =
        |model| shop.json(&format!("sim model test --timings some.csv --model {model}"))["error"].as_f64().unwrap();
    assert!(
        error("emeraldrapids") < 0.15 && error("skylake") > 0.25,
        "{} and {}",
        error("emeraldrapids"),
        error("skylake")
    );
}
