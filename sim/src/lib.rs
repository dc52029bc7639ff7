//! Ordering rules, a checker and a faulty simulator for p2pfuzz schedules.
