package logs

// line is a line without what the log put around it, and without its indentation.
type line struct {
	text     string
	indented bool
}

// parser reads one report, or one tool's run of them.
type parser interface {
	// take reports whether the line is of this format, and if so whether it is the last.
	take(line) (taken, last bool)
	// pass shows it a line that nothing took. It returns false if that ends the report.
	pass(l line, quiet int) bool
	// isSure says that this is a report, and not a line that looks like the first of one.
	isSure() bool
	// expectsMore says that the tool has yet to print something, however long it pauses.
	expectsMore() bool
	// finish emits what is left.
	finish()
}

// start is what a format needs to begin a parser.
type start struct {
	text string
	emit func(*Report)
	// earlier returns the lines between the last report and this one, the latest last.
	earlier func() []string
	// previous is the parser that has just refused the line, or nil.
	previous parser
}

// A format returns a parser if the line begins a report, and where in the line that begins.
type format func(start) (p parser, at int)
