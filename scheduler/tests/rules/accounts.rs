//! Accounts, who may use them, and what they are charged.

use berth_model::text::accounting::parse_setting;
use berth_model::text::pairs::parse_line;
use berth_model::*;

use crate::site::{Sbatch, Site, assert_says, job, user};

/// `account physics`, `user ada@physics` or `qos high`, then settings. `delete` may come first.
fn edit(line: &str) -> AccountingEdit {
    let words = parse_line(line.trim().trim_start_matches("delete ")).unwrap();
    let name = words[1].key.clone();
    let entity = match (words[0].key.as_str(), name.split_once('@')) {
        ("user", Some((user, account))) => Entity::Member { account: account.into(), user: user.into() },
        ("account", None) => Entity::Account(name),
        _ => Entity::Qos(name),
    };
    let settings = words[2..].iter().flat_map(|pair| parse_setting(pair).unwrap()).collect();
    if line.trim().starts_with("delete ") {
        AccountingEdit::Delete(entity)
    } else {
        AccountingEdit::Put(entity, settings)
    }
}

impl Site {
    /// The edits have semicolons between them.
    pub fn try_define(&mut self, caller: &str, edits: &str) -> Result<Reply, Refusal> {
        self.run_as(&user(caller), Command::Accounting(edits.split(';').map(edit).collect()))
    }

    #[track_caller]
    pub fn define(&mut self, edits: &str) {
        self.try_define("root", edits).unwrap();
    }

    pub fn accounting(&mut self, caller: &str) -> Accounting {
        let Ok(Answer::Accounting(known)) = self.cluster.query(&user(caller), Query::Accounting) else { panic!() };
        *known
    }

    pub fn association(&mut self, account: &str, user: Option<&str>) -> AssociationRow {
        let mut rows = self.accounting("root").associations.into_iter();
        rows.find(|row| row.own.account == account && row.own.user.as_deref() == user).unwrap()
    }
}

impl Sbatch {
    pub fn account(self, name: &str) -> Sbatch {
        self.spec(|spec| spec.account = Some(name.into()))
    }

    pub fn qos(self, name: &str) -> Sbatch {
        self.spec(|spec| spec.qos = Some(name.into()))
    }
}

const TREE: &str = "account science; account physics Parent=science; account arts; user ada@physics; user bob@arts";

#[test]
fn a_member_of_a_sub_account_passes_a_list_that_names_its_parent() {
    let mut site = Site::with_settings(2, "PartitionName=lab Nodes=ALL AllowAccounts=science");
    site.define(TREE);
    site.reserve("ReservationName=r StartTime=now Duration=60 Nodes=n1 Accounts=science");
    site.cluster.change_leader();
    let inside = site.submit(job("ada").time("5").inside("r"));
    assert_eq!(
        (site.status(inside), site.row(inside).job.spec.account.clone()),
        ("R n1".into(), Some("physics".into()))
    );
    let in_lab = |job: Sbatch| job.spec(|spec| spec.partitions = vec!["lab".into()]);
    site.submit(in_lab(job("ada")));
    for outsider in [job("bob").time("5"), job("bob").time("5").account("physics")] {
        assert_eq!(site.try_submit(outsider.clone().inside("r")).unwrap_err().code, RefusalCode::ReservationAccess);
        assert_eq!(site.try_submit(in_lab(outsider)).unwrap_err().code, RefusalCode::InvalidAccount);
    }
}

#[test]
fn a_reservations_qos_list_admits_only_those_who_have_that_qos() {
    let mut site = Site::with_nodes(1);
    site.define(&format!("{TREE}; qos debug; account science QOS+=debug"));
    site.reserve("ReservationName=r StartTime=now Duration=60 Nodes=n1 QOS=debug");
    site.submit(job("ada").time("5").inside("r").qos("debug"));
    for barred in [job("ada"), job("bob").qos("debug")] {
        assert_eq!(site.try_submit(barred.time("5").inside("r")).unwrap_err().code, RefusalCode::ReservationAccess);
    }
    assert_eq!(site.try_submit(job("ada").qos("nosuch")).unwrap_err().code, RefusalCode::InvalidQos);
}

#[test]
fn enforcement_refuses_strangers_and_a_qos_that_was_not_granted_also_in_an_update() {
    let mut site = Site::with_settings(1, "AccountingStorageEnforce=qos");
    site.define(&format!("{TREE}; qos high; user ada@physics QOS+=high DefaultQOS=high"));
    assert_says(site.try_submit(job("eve")).unwrap_err().detail, &["eve has no account"]);
    assert_says(site.try_submit(job("bob").account("physics")).unwrap_err().detail, &["use one of arts"]);
    let (adas, bobs) = (site.submit(job("ada")), site.submit(job("bob").held()));
    assert_eq!(site.row(adas).job.spec.qos.as_deref(), Some("high"));
    let raise = JobAction::Update(Box::new(JobUpdate { qos: Some("high".into()), ..JobUpdate::default() }));
    assert_eq!(site.act("bob", bobs, raise).unwrap_err().code, RefusalCode::InvalidQos);
}

#[test]
fn qos_lists_are_inherited_replaced_and_struck_from() {
    let mut site = Site::with_nodes(1);
    site.define(&format!("{TREE}; qos a; qos b"));
    for (edit, expected) in [
        ("account science QOS+=a", "a,normal"),
        ("user ada@physics QOS-=normal", "a"),
        ("user ada@physics QOS=b", "b"),
        ("user ada@physics QOS+=a", "a,b"),
        ("user ada@physics QOS-=a,b", ""),
        ("user ada@physics QOS=''", "a,normal"),
        ("delete qos a", "normal"),
    ] {
        site.define(edit);
        assert_eq!(site.association("physics", Some("ada")).qos.join(","), expected, "after {edit}");
    }
}

#[test]
fn a_bad_edit_names_its_cause_and_changes_nothing() {
    let mut site = Site::with_nodes(1);
    site.define(&format!("{TREE}; user ada@arts; qos a; qos b Preempt=a; user olga@arts AdminLevel=Operator"));
    site.submit(job("bob").held());
    let before = site.accounting("root");
    for (caller, edit, cause) in [
        ("root", "account science Parent=physics", "itself or below it"),
        ("root", "user eve@nosuch", "no account \"nosuch\""),
        ("root", "account a:b", "is not a name"),
        ("root", "delete account science", "sub-account \"physics\""),
        ("root", "delete user ada@physics", "another DefaultAccount"),
        ("root", "delete user bob@arts", "job 1 belongs"),
        ("root", "delete account root", "cannot be deleted"),
        ("root", "qos a Preempt=b", "would preempt itself"),
        ("root", "account arts DefaultQOS=nosuch", "nosuch"),
        ("root", "account arts MaxTRESPerUser=cpu=1", "cannot be set"),
        ("ada", "account arts Fairshare=9", "only operators"),
        ("olga", "user olga@arts AdminLevel=Admin", "only administrators"),
    ] {
        assert_says(site.try_define(caller, &format!("account new; {edit}")).unwrap_err().detail, &[cause]);
        assert_eq!(site.accounting("root"), before);
    }
    site.try_define("olga", "user eve@arts").unwrap();
    site.act("olga", 1, JobAction::Cancel).unwrap();
}

#[test]
fn private_data_leaves_users_their_own_lines() {
    let mut site = Site::with_settings(1, "PrivateData=users,accounts,usage");
    site.define(&format!("{TREE}; user cy@physics"));
    site.submit(job("cy").runs("10"));
    site.wait("20");
    let seen = site.accounting("ada");
    let lines: Vec<_> = seen.associations.iter().map(|row| (&*row.own.account, row.own.user.as_deref())).collect();
    assert_eq!(lines, [("root", None), ("science", None), ("physics", None), ("physics", Some("ada"))]);
    assert_eq!(seen.users.len(), 1);
    let charges = site.cluster.query(&user("ada"), Query::Charges(Window::new(Time::EPOCH, Time::NEVER)));
    assert_eq!(charges, Ok(Answer::Charges(Vec::new())));
}

#[test]
fn idle_reserved_time_falls_on_the_reservations_users_in_equal_parts() {
    let mut site = Site::with_nodes(2);
    site.define(TREE);
    site.reserve("ReservationName=r StartTime=now Duration=120 NodeCnt=2 Users=ada,bob");
    site.submit(job("ada").inside("r").whole_nodes(1).time("90").runs("60"));
    site.wait("180");
    let Answer::Charges(charges) = site.ask(Query::Charges(Window::new(Time::EPOCH, Time::NEVER))) else { panic!() };
    let shown = charges.iter().map(|it| {
        format!(
            "{} {:.2} {:.2} {:.2}",
            it.payer.account.as_ref().unwrap(),
            it.cpu_hours,
            it.node_hours,
            it.idle_node_hours
        )
    });
    assert_eq!(shown.collect::<Vec<_>>(), ["arts 0.00 0.00 1.50", "physics 4.00 1.00 1.50"]);
}

#[test]
fn deleting_a_qos_gives_nobody_another() {
    let mut site = Site::with_nodes(1);
    site.define("qos high; qos low; account lab QOS=normal,high,low; user ada@lab QOS=low");
    assert_says(site.try_define("root", "delete qos low").unwrap_err().detail, &["ada", "no other QOS"]);
    site.define("user ada@lab QOS=normal,low; delete qos low");
}

#[test]
fn an_account_is_denied_a_reservation_in_any_case_of_its_name() {
    let mut site = Site::with_nodes(1);
    site.define(TREE);
    site.reserve("Res=r StartTime=now Duration=60 Nodes=n1 Accounts=-Physics");
    let refusal = site.try_submit(job("ada").time("5").inside("r")).unwrap_err();
    assert_eq!(refusal.code, RefusalCode::ReservationAccess);
}
