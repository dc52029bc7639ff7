//! Schedules of point-to-point messages, their text form, and the backend interface of p2pfuzz.
