mod mutation;

use kernelproof_ptx::*;
use mutation::SAMPLE;

fn body(statements: &str) -> Result<Vec<Statement>, Error> {
    let mut module = parse(&format!(".version 8.0\n.target sm_80\n.entry k() {{\n{statements}\n}}"))?;
    Ok(module.functions.remove(0).body.unwrap())
}

fn instruction(text: &str) -> Instruction {
    match body(text).unwrap().remove(0) {
        Statement::Instruction(instruction) => instruction,
        other => panic!("{other:?}"),
    }
}

fn name(text: &str) -> Operand {
    Operand::Name(text.into())
}

#[test]
fn reads_declarations() {
    let module = parse(SAMPLE).unwrap();
    assert_eq!((module.version, module.target, module.address_size), ((8, 7), vec!["sm_90".into()], 64));
    assert_eq!(module.files.values().collect::<Vec<_>>(), ["/café/a b.cu", "C:\\include\\b.h"]);
    assert_eq!(module.aliases, [("double".into(), "twice".into())]);

    let [dynamic, weights, table, bytes] = &module.variables[..] else { panic!() };
    assert_eq!((dynamic.linkage, dynamic.space, dynamic.align), (Linkage::Extern, Space::Shared, Some(16)));
    assert_eq!((&dynamic.dims[..], &weights.dims[..]), (&[None][..], &[Some(2); 2][..]));
    let address = |name: &str, offset, generic, mask| Initializer::Address { name: name.into(), offset, generic, mask };
    let addresses = vec![address("weights", 4, true, None), address("twice", 0, false, None)];
    assert_eq!(table.init, Some(Initializer::List(addresses)));
    let masked = [address("weights", 0, false, Some(0xff)), address("weights", 8, true, Some(0xff00))];
    assert_eq!(bytes.init, Some(Initializer::List([&masked[..], &[Initializer::Number(Number::Int(0x12))]].concat())));

    let kernel = module.functions.last().unwrap();
    assert!(kernel.is_entry && module.functions[0].body.is_none());
    assert_eq!(kernel.params.iter().map(|param| param.align).collect::<Vec<_>>(), [None, Some(8)]);
    assert_eq!(kernel.directives[0], Directive { name: "maxntid".into(), values: vec![256, 1, 1] });
    let (position, call) = (Position { file: 2, line: 10, column: 5 }, Position { file: 1, line: 3, column: 0 });
    assert!(kernel.body.as_ref().unwrap().contains(&Statement::Loc(Loc { position, inlined_at: Some(call) })));
}

#[test]
fn reads_instructions() {
    let load = instruction("@!p ld.global.L2::128B .v2.b32 {a, _}, [b+-8];");
    assert_eq!((load.mnemonic().as_str(), load.line), ("ld.global.L2::128B.v2.b32", 4));
    assert_eq!(load.guard, Some(Guard { predicate: "p".into(), negated: true }));
    let address = Operand::Address { base: Some("b".into()), offset: -8 };
    assert_eq!(load.operands, [Operand::Vector(vec![name("a"), Operand::Sink]), address]);
    let pair = Operand::Pair(name("p").into(), name("q").into());
    assert_eq!(instruction("x p|q, %tid.x, !r;").operands, [pair, name("%tid.x"), Operand::Not("r".into())]);
    assert_eq!(instruction("call f, ();").operands, [name("f"), Operand::List(vec![])]);
}

#[test]
fn reads_constants() {
    for (text, number) in [
        ("017", Number::Int(15)),
        ("0b101U", Number::Int(5)),
        ("0xFFFFFFFFFFFFFFFE", Number::Int(-2)),
        ("-9223372036854775808", Number::Int(i64::MIN)),
        ("1 + 2 * 3 << 1", Number::Int(14)),
        ("10 - 3 - 2", Number::Int(5)),
        ("(0xf0 & 0xcc) ^ ~0x1e-1", Number::Int(0xc0 ^ (!0x1e - 1))),
        // From here on, the values are those that ptxas 13.0 assembles.
        ("1 | 2 == 2 && 3 >= 3 || 0", Number::Int(1)),
        ("0 ? 2 : 1.5 < 2.0 ? 3 : 4", Number::Int(3)),
        ("~0 >> 60", Number::Int(15)),
        ("(-1 & -1) >> 60", Number::Int(-1)),
        ("(.u64)-1 >> 60", Number::Int(15)),
        ("(.s64)0xffffffffffffffff >> 60", Number::Int(-1)),
        ("-8 / 2U", Number::Int(i64::MAX - 3)),
        ("-1 < 0U", Number::Int(0)),
        ("-7 % 3", Number::Int(0)),
        ("2 * WARP_SZ << 65", Number::Int(128)),
        ("1.5 * 2.0 - 1.0 / 4.0", Number::F64(2.75f64.to_bits())),
        ("0f3F800000", Number::F32(1f32.to_bits())),
        ("-2.5e-1", Number::F64((-0.25f64).to_bits())),
    ] {
        assert_eq!(instruction(&format!("mov a, {text};")).operands[1], Operand::Number(number), "{text}");
    }
}

#[test]
fn a_bom_crlf_and_final_nul_change_nothing() {
    assert_eq!(parse(&format!("\u{feff}{}\0", SAMPLE.replace('\n', "\r\n"))), parse(SAMPLE));
}

#[test]
fn errors_name_the_place_and_the_cause() {
    for (text, message) in [
        ("add a, , b;", "line 4, column 8: expected an operand, found `,`"),
        ("/* é */ é", "line 4, column 9: unexpected character 'é'"),
        ("/* open", "line 4, column 1: this comment never ends"),
        ("mov a, 1 / 0;", "line 4, column 10: this operation has no result"),
        (".reg .b33 a;", "line 4, column 6: expected a type, found `.b33`"),
        (".local .align 3 .b8 a;", "line 4, column 8: an alignment must be a power of two"),
        (".reg .b32 a<4294967296>;", "line 4, column 13: expected a smaller number, found `4294967296`"),
        ("{", "line 5, column 2: expected an instruction or `}`, found the end of the text"),
    ] {
        assert_eq!(body(text).unwrap_err().to_string(), message);
    }
}

#[test]
fn nesting_is_bounded() {
    assert!(body(&("{".repeat(MAX_NESTING) + &"}".repeat(MAX_NESTING))).is_ok());
    for (start, opener) in [("", "{"), ("x ", "{"), ("x ", "["), ("x ", "("), ("x ", "-"), (".local .b8 a = ", "{")] {
        let error = body(&(start.to_owned() + &opener.repeat(1_000_000))).unwrap_err();
        assert_eq!(error.message, "nested more than 64 deep", "{start}{opener}");
    }
}

#[test]
fn damaged_text_gives_a_tree_or_an_error_within_it() {
    mutation::for_damaged_modules(10_000, |text| {
        if let Err(error) = parse(text) {
            let line = text.split('\n').nth(error.line as usize - 1).unwrap();
            assert!((1..=line.chars().count() + 1).contains(&(error.column as usize)), "{error}");
        }
    });
}
