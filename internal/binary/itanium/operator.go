package itanium

// precedence says how loosely an expression binds. The zero value is a name or a literal.
type precedence uint8

const (
	postfix precedence = iota + 1
	unary
	cast
	pointerToMember
	multiplicative
	additive
	shift
	threeWay
	relational
	equality
	bitAnd
	bitXor
	bitOr
	logicalAnd
	logicalOr
	conditional
	assignment
	comma
)

// syntax is how an operator and its operands are mangled and written.
type syntax uint8

const (
	noOperator syntax = iota
	prefixed
	infixed
	increment
	member
	call
	subscript
	choice
	conversion
	namedCast
	ofType
	ofExpression
	allocation
	deletion
)

type operator struct {
	text       string
	syntax     syntax
	precedence precedence
}

// operators is keyed by the two letters of the mangling.
var operators = map[string]operator{
	"ps": {"+", prefixed, unary}, "ng": {"-", prefixed, unary}, "ad": {"&", prefixed, unary}, "de": {"*", prefixed, unary},
	"co": {"~", prefixed, unary}, "nt": {"!", prefixed, unary},
	"pp": {"++", increment, postfix}, "mm": {"--", increment, postfix},

	"ml": {"*", infixed, multiplicative}, "dv": {"/", infixed, multiplicative}, "rm": {"%", infixed, multiplicative},
	"pl": {"+", infixed, additive}, "mi": {"-", infixed, additive},
	"ls": {"<<", infixed, shift}, "rs": {">>", infixed, shift},
	"ss": {"<=>", infixed, threeWay},
	"lt": {"<", infixed, relational}, "gt": {">", infixed, relational}, "le": {"<=", infixed, relational}, "ge": {">=", infixed, relational},
	"eq": {"==", infixed, equality}, "ne": {"!=", infixed, equality},
	"an": {"&", infixed, bitAnd}, "eo": {"^", infixed, bitXor}, "or": {"|", infixed, bitOr},
	"aa": {"&&", infixed, logicalAnd}, "oo": {"||", infixed, logicalOr},
	"aS": {"=", infixed, assignment}, "pL": {"+=", infixed, assignment}, "mI": {"-=", infixed, assignment},
	"mL": {"*=", infixed, assignment}, "dV": {"/=", infixed, assignment}, "rM": {"%=", infixed, assignment},
	"aN": {"&=", infixed, assignment}, "oR": {"|=", infixed, assignment}, "eO": {"^=", infixed, assignment},
	"lS": {"<<=", infixed, assignment}, "rS": {">>=", infixed, assignment},
	"cm": {",", infixed, comma},

	"dt": {".", member, postfix}, "pt": {"->", member, postfix},
	"ds": {".*", member, pointerToMember}, "pm": {"->*", member, pointerToMember},
	"cl": {"()", call, postfix}, "ix": {"[]", subscript, postfix}, "qu": {"?", choice, conditional},

	"cv": {"", conversion, cast},
	"sc": {"static_cast", namedCast, postfix}, "dc": {"dynamic_cast", namedCast, postfix},
	"cc": {"const_cast", namedCast, postfix}, "rc": {"reinterpret_cast", namedCast, postfix},

	"st": {"sizeof", ofType, unary}, "at": {"alignof", ofType, unary}, "ti": {"typeid", ofType, postfix},
	"sz": {"sizeof", ofExpression, unary}, "az": {"alignof", ofExpression, unary}, "te": {"typeid", ofExpression, postfix},
	"nx": {"noexcept", ofExpression, unary},

	"nw": {"new", allocation, unary}, "na": {"new[]", allocation, unary},
	"dl": {"delete", deletion, unary}, "da": {"delete[]", deletion, unary},
}

// code returns the next two letters, or fewer at the end.
func (d *Demangler) code() string { return d.symbol[d.at:min(d.at+2, len(d.symbol))] }

// operatorName reads the name of a function that overloads an operator.
func (d *Demangler) operatorName() string {
	op := operators[d.code()]
	switch op.syntax {
	case prefixed, infixed, increment, member, call, subscript:
		d.at += 2
		return "operator" + op.text
	case allocation, deletion:
		d.at += 2
		return "operator " + op.text
	}
	d.fail()
	return ""
}
