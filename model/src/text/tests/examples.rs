//! What users type, and what it means.

use itertools::Itertools;
use jiff::civil::date;

use super::{NOW, array_task, stockholm};
use crate::text::file_pattern::{self, Place};
use crate::text::{hostlist, pairs, printable, reservation, resources, signal, time};
use crate::*;

#[test]
fn host_lists_expand_in_the_order_written() {
    let expand = |list| hostlist::expand(list).unwrap().join(" ");
    assert_eq!(expand("n[1-3],gpu[08-10]"), "n1 n2 n3 gpu08 gpu09 gpu10");
    assert_eq!(expand("r[1-2]c[1,3]x"), "r1c1x r1c3x r2c1x r2c3x");
    assert_eq!(expand(" b, a\nlxb00[1, 2],"), "b a lxb001 lxb002");
    for bad in ["n[3-1]", "n[1-2", "n1]", "n[]", "n[a]", "n[[1]]"] {
        assert!(hostlist::expand(bad).unwrap_err().0.contains(bad), "{bad}");
    }
}

#[test]
fn oversized_host_lists_are_refused_before_they_are_expanded() {
    for huge in ["n[1-999999999999]", "a[1-999999]b[1-999999]c[1-999999]d[1-999999]", "a[1-200000],b[1-200000]"] {
        assert!(hostlist::expand(huge).unwrap_err().0.contains("limit of 250000"), "{huge}");
    }
}

#[test]
fn host_lists_compress_as_in_slurm() {
    let compress = |names: &str| hostlist::compress(names.split(' '));
    assert_eq!(compress("n3 n1 n2 n2 gpu09 gpu10"), "n[3,1-2,2],gpu[09-10]");
    assert_eq!(compress("n9 n10 login n11"), "n[9-10],login,n11");
    assert_eq!(compress("n1 n02 n099 n100"), "n[1,02,099-100]");
    let sorted =
        ["n10", "n2", "gpu1", "n", "n02"].into_iter().sorted_by(|a, b| hostlist::natural_order(a, b)).join(" ");
    assert_eq!(sorted, "gpu1 n n02 n2 n10");
    assert_eq!(hostlist::compress_counts([4, 4, 3]), "4(x2),3");
}

#[test]
fn limits_round_up_to_minutes() {
    let cases = [
        ("5", "5:00"),
        ("0:01", "1:00"),
        ("1:30", "2:00"),
        ("1:02:03", "1:03:00"),
        ("00:00:60", "1:00"),
        ("144:00:00", "6-00:00:00"),
        ("2-0", "2-00:00:00"),
        ("2-3:04", "2-03:04:00"),
        ("2-3:04:05", "2-03:05:00"),
        ("0", "UNLIMITED"),
        ("-1", "UNLIMITED"),
        ("infinite", "UNLIMITED"),
    ];
    for (text, shown) in cases {
        assert_eq!(time::short_duration(time::parse_limit(text).unwrap()).to_string(), shown, "{text}");
    }
    for bad in ["1h", "", "1:2:3:4", "1-2-3", "1.5", "-5", "4000000000-0"] {
        assert!(time::parse_limit(bad).is_err(), "{bad}");
    }
}

#[test]
fn times_are_read_on_the_wall_clock() {
    let zone = stockholm();
    let cases = [
        ("now", "2027-03-01T13:00:00"),
        ("now+90", "2027-03-01T13:01:30"),
        ("NOW+2weeks", "2027-03-15T13:00:00"),
        ("now-1hour", "2027-03-01T12:00:00"),
        ("teatime", "2027-03-01T16:00:00"),
        ("noon", "2027-03-02T12:00:00"),
        ("midnight", "2027-03-02T00:00:00"),
        ("13:00", "2027-03-01T13:00:00"),
        ("4:30pm", "2027-03-01T16:30:00"),
        ("12:15AM", "2027-03-02T00:15:00"),
        ("tomorrowT08:00", "2027-03-02T08:00:00"),
        ("123127", "2027-12-31T00:00:00"),
        ("12/31/27-08:15", "2027-12-31T08:15:00"),
        ("02.01", "2028-02-01T00:00:00"),
        ("2027-12-31T23:59:59", "2027-12-31T23:59:59"),
        ("2027-03-28T02:30", "2027-03-28T03:00:00"),
    ];
    for (text, shown) in cases {
        assert_eq!(
            time::iso(time::parse_spec(text, NOW, &zone).unwrap().resolve(NOW), &zone).to_string(),
            shown,
            "{text}"
        );
    }
    let past = |text| time::iso(time::parse_past_spec(text, NOW, &zone).unwrap().resolve(NOW), &zone).to_string();
    assert_eq!([past("noon"), past("12/24")], ["2027-03-01T12:00:00", "2026-12-24T00:00:00"]);
    for bad in ["whenever", "", "now+", "now+1fortnight", "2027-02-30", "25:00", "31/12/27"] {
        assert!(time::parse_spec(bad, NOW, &zone).is_err(), "{bad}");
    }
}

#[test]
fn pairs_take_blanks_quotes_and_operators() {
    let read = |line| pairs::parse_line(line).unwrap().iter().join("|");
    assert_eq!(read("A=1\tb = 2  c= 3 d =4"), "A=1|b=2|c=3|d=4");
    assert_eq!(read("Users+=a Flags -= b Skip"), "Users+=a|Flags-=b|Skip");
    assert_eq!(
        read(r#"Reason="bad disk" Comment= W="cpu=1,mem=2" P=i=30,defer"#),
        "Reason=bad disk|Comment=|W=cpu=1,mem=2|P=i=30,defer"
    );
    assert!(pairs::parse_line("Reason=\"bad").unwrap_err().0.contains("closing"));
}

#[test]
fn keys_may_be_shortened_and_typos_get_advice() {
    let find = |word| pairs::lookup(word, &[("Nodes", 1), ("NodeCnt", 2), ("Duration", 3)], "key");
    assert_eq!([find("NODES"), find("nodec"), find("d")], [Ok(1), Ok(2), Ok(3)]);
    assert!(find("no").unwrap_err().0.contains("Nodes or NodeCnt"));
    assert!(find("Duratoin").unwrap_err().0.contains("did you mean Duration?"));
}

#[test]
fn sizes_gpus_licences_and_signals() {
    assert_eq!(
        ["1500", "4g", "2GB", "1025K", "1T"].map(|text| resources::parse_megabytes(text).unwrap()),
        [1500, 4096, 2048, 2, 1 << 20]
    );
    assert!(["1.5G", "4GiB", "G", "-1", "99999999999T"].iter().all(|text| resources::parse_megabytes(text).is_err()));
    assert_eq!(
        resources::parse_gres("gpu,gres/gpu:2,gpu:a100,GPU:2080ti:4").unwrap().iter().join(" "),
        "gpu:1 gpu:2 gpu:a100:1 gpu:2080ti:4"
    );
    assert!(["gpu:", "mps:100", "gpus:1", "gpu:a:b"].iter().all(|text| resources::parse_gres(text).is_err()));
    assert_eq!(resources::parse_licenses("matlab:2,ansys@db,matlab").unwrap().iter().join(","), "matlab:3,ansys@db:1");
    assert_eq!(["usr1", "SIGTERM", "9"].map(|text| signal::parse(text).unwrap()), [10, 15, 9]);
    let warning =
        WarningSignal { signal: 12, before_end: Span::seconds(90), batch_only: true, yields_to_reservation: false };
    assert_eq!("B:SIGUSR2@90".parse(), Ok(warning));
}

#[test]
fn arrays_dependencies_and_constraints() {
    let array = |text: &str| text.parse::<ArraySpec>().map(|array| (array.tasks.to_string(), array.throttle));
    assert_eq!(array("[0-32]%20"), Ok(("0-32".into(), Some(20))));
    assert_eq!(array("1,3,10-20:5"), Ok(("1,3,10,15,20".into(), None)));
    assert!(["5-1", "1-9:0", "", "1%", "0-4000000000,1"].iter().all(|text| array(text).is_err()));

    let dependency = |text: &str| text.parse::<Dependency>().map(|it| it.to_string().replace("(unfulfilled)", ""));
    assert_eq!(dependency("afterok:1:2_3,singleton,after:4+10").unwrap(), "afterok:1,afterok:2_3,singleton,after:4+10");
    assert_eq!(dependency("afternotok:1?2").unwrap(), "afternotok:1?afternotok:2");
    assert_eq!(dependency("7").unwrap(), "afterany:7");
    assert!(
        ["bogus:1", "afterok:", "afterok", "afterok:1,afterok:2?afterok:3"]
            .iter()
            .all(|text| dependency(text).is_err())
    );

    let constraint = |text: &str| text.parse::<Constraint>().map(|it| it.to_string());
    assert_eq!(constraint("a&b|c").unwrap(), "(a&b)|c");
    assert_eq!(constraint("(a)&(b|c)").unwrap(), "a&(b|c)");
    assert!(["a&", "(a", "a)", "[a|b]", "a*2", &"(".repeat(4000)].iter().all(|text| constraint(text).is_err()));
}

#[test]
fn file_names_follow_slurms_patterns() {
    let job = array_task();
    let step = Place { node_name: Some("n2"), node_index: 1, step: Some(4), task: 7 };
    assert_eq!(
        file_pattern::expand("%x-%u-%A_%3a-%j-%J-%s-%N-%%-%q-%", &job, Place::default()),
        "fit-root-9_001-10-10-batch-%N-%-%q-%"
    );
    assert_eq!(file_pattern::expand("%J.%n.%2t.%N", &job, step), "10.4.1.07.n2");
    assert_eq!(file_pattern::expand("a\\%j", &job, step), "a%j");
    assert_eq!(file_pattern::batch_paths(&job, step), ["/dev/null", "/home/slurm-9_1.out", "/home/slurm-9_1.out"]);
}

#[test]
fn control_characters_are_escaped_and_other_scripts_kept() {
    assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}"), "a\\u{1b}[2J\\n\\u{9b}\\u{202e}");
    assert_eq!(printable("räkna 计算"), "räkna 计算");
}

#[test]
fn reservation_words_fill_the_edit() {
    let line = "reservation res=a start=earliest dur+=90 until=2027-06-01 Skip skip=03/08 nodes-=n[1-2] user=-ada,-bob \
                flags=maint,-daily,purge_comp=1:30,license_only,spec_nodes tres=node=2,cpu=8,gres/gpu:a100=1,license/ml=3 \
                comment='two words' features= force=yes";
    let expected = ReservationEdit {
        name: Some("a".into()),
        start: Some(Start::Earliest),
        duration: Some((Op::Add, Span::minutes(90))),
        until: Some(Some(Until::Day(date(2027, 6, 1)))),
        skip: vec![Skip::Next, Skip::Day(date(2027, 3, 8))],
        flags: vec![
            (Op::Add, Flag::Plain(ReservationFlags::MAINT)),
            (Op::Remove, Flag::Repeat(Repeat::Daily)),
            (Op::Add, Flag::PurgeComp(Some(Span::seconds(90)))),
            (Op::Add, Flag::Plain(ReservationFlags::ANY_NODES)),
        ],
        nodes: Some((Op::Remove, NodeChoice::Named(vec!["n1".into(), "n2".into()]))),
        node_count: Some(2),
        total: Some(Portion { cpus: Some(8), gpus: Some(GpuGroup { kind: Some("a100".into()), count: 1 }) }),
        licenses: Some(vec![License { name: "ml".into(), count: 3 }]),
        features: Some(None),
        access: vec![AccessEdit {
            list: AccessKind::Users,
            op: Op::Add,
            deny: true,
            names: vec!["ada".into(), "bob".into()],
        }],
        comment: Some(Some("two words".into())),
        force: true,
        ..ReservationEdit::default()
    };
    assert_eq!(reservation::parse_line(line, NOW, &stockholm()), Ok(expected));
}

#[test]
fn bad_reservation_words_are_named() {
    let cases = [
        ("bogus=1", "Unknown parameter bogus=1"),
        ("starttime=bogus", "Invalid start time starttime=bogus"),
        ("duration=abc", "Invalid duration duration=abc"),
        ("flags=week", "Error parsing flags week"),
        ("users=ada,-bob", "Invalid value users=ada,-bob"),
        ("users=+ada,bob", "Invalid value users=+ada,bob"),
        ("nodecnt+=1", "Invalid value nodecnt+=1"),
        ("tres=mem=1", "Invalid value tres=mem=1"),
        ("BurstBuffer=1", "Invalid value BurstBuffer=1"),
    ];
    for (line, headline) in cases {
        assert_eq!(reservation::parse_line(line, NOW, &stockholm()).unwrap_err().headline, headline);
    }
}

#[test]
fn a_constraint_has_the_same_limits_encoded_as_in_text() {
    use crate::codec::{decode, encode};
    let (deepest, longest) = (format!("a{}", "&b|c".repeat(8)), format!("ab{}", "|c".repeat(2047)));
    for text in [&deepest, &longest] {
        let fits: Constraint = text.parse().unwrap();
        assert_eq!(decode::<Constraint>(&encode(&fits)).unwrap(), fits);
        let beyond = Constraint::All(vec![fits, Constraint::Feature("d".into())]);
        assert!(decode::<Constraint>(&encode(&beyond)).is_err());
    }
    assert!(format!("(a{0}){0}", "&b|c".repeat(5)).parse::<Constraint>().is_err());
    let bottomless = [1, 2].repeat(1_000_000);
    assert!(decode::<Constraint>(&bottomless).unwrap_err().to_string().contains("more than 16 levels"));
}
