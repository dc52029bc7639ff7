//! Effects, and the conditions under which a message suffers them.
