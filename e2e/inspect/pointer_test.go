package inspect

import (
	"slices"
	"strings"
	"testing"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
)

func TestTheBadPointerIsNamedAsInTheSource(t *testing.T) {
	for _, build := range e2e.Builds {
		t.Run(build[0]+build[1], func(t *testing.T) {
			t.Parallel()
			y := e2e.NewYard(t)
			y.Up()
			program := e2e.Orders(t, build[0], build[1])
			cases := e2e.NullCases(t)
			var unnamed []string
			for name, right := range cases {
				switch got := y.Crash(program, name).Latest.Expression; {
				case got == "":
					unnamed = append(unnamed, name)
				case !slices.Contains(right, got):
					t.Errorf("%s: got %q, want one of %q", name, got, right)
				}
			}
			t.Logf("named %d of %d, and not %v", len(cases)-len(unnamed), len(cases), unnamed)
			if len(unnamed) > len(cases)/10 {
				t.Errorf("these have no name: %v", unnamed)
			}
		})
	}
}

func TestTheReportSaysWhatWasDoneThroughThePointer(t *testing.T) {
	y := e2e.NewYard(t)
	y.Up()
	program := e2e.Orders(t, "g++", "-O2")
	for name, want := range map[string]string{
		"field":   "`order->customer` is null, reading field `name`",
		"nested":  "`order->bill.payer` is null, writing field `id`",
		"method":  "`order->box` is null, calling a virtual method",
		"hook":    "`order->hooks->closed` is null, calling it",
		"library": "`order->next->customer->name` is null, passing it to `strlen`",
		"copy":    "`from` is null, passing it to `memcpy`",
		"wild":    "`order->customer` is invalid (0x123456789000), reading field `credit`",
	} {
		e2e.WantText(t, y.Run(program, name).Stderr, want)
	}
}

func TestAFieldAfterACastIsNotNamedByTheDeclaredType(t *testing.T) {
	const atArea = "s: reading at the offset of field `area`"
	// Each case has what is said with the source, and without it.
	cases := map[string][2]string{
		"plain":    {"s: reading field `area`", atArea},
		"alike":    {"s: reading field `width`", atArea},
		"narrow":   {"s: reading field `y`", "s: "},
		"macro":    {atArea, atArea},
		"chain":    {": ", "s->next: reading at the offset of field `area`"},
		"renamed":  {"l: reading field `width`", "l: reading at the offset of field `width`"},
		"longer":   {": ", "s->next->next: reading at the offset of field `area`"},
		"hidden":   {": ", "s->next: reading at the offset of field `area`"},
		"beside":   {"s: writing field `width`", "s: writing at the offset of field `area`"},
		"floating": {"s: ", "s: "},
	}
	for i, flags := range [][]string{{"-g", "-O2"}, {"-g", "-O2", "-fdebug-prefix-map=" + testprog.Source("programs") + "=/gone"}} {
		y := e2e.NewYard(t)
		y.Up()
		program := testprog.Compile(t, "gcc", "programs/casts.c", flags...)
		for name, want := range cases {
			o := y.Crash(program, name).Latest
			if got := o.Expression + ": " + o.ExpressionUse; got != want[i] {
				t.Errorf("%s with %v: got %q, want %q", name, flags, got, want[i])
			}
		}
	}
}

func TestAPointerIsNamedInEachFormOfDebugInformation(t *testing.T) {
	for _, flags := range [][]string{
		{"g++", "-O2", "-gdwarf-4"}, {"g++", "-O2", "-gsplit-dwarf"}, {"g++", "-O0", "-gz", "-no-pie"}, {"g++", "-O2", "-flto"},
		{"clang++", "-O2", "-gdwarf-4"}, {"clang++", "-O2", "-fdebug-types-section"},
	} {
		t.Run(strings.Join(flags, ""), func(t *testing.T) {
			t.Parallel()
			o := e2e.NewYard(t).Crash(e2e.Orders(t, flags[0], flags[1:]...), "chain").Latest
			if o.Expression != "order->next->customer->address" {
				t.Errorf("got %q", o.Expression)
			}
		})
	}
}

func TestANilPointerOfGoIsNamed(t *testing.T) {
	source := e2e.WriteFile(t, "shop.go", `package main

type customer struct{ id, credit int }
type order struct {
	count    int
	customer *customer
}

//go:noinline
func charge(o *order) int { return o.customer.credit + o.count }

func main() { println(charge(&order{})) }
`)
	program := strings.TrimSuffix(source, ".go")
	testprog.Run(t, "", "go", "build", "-o", program, source)
	e2e.WantText(t, e2e.NewYard(t).Run(program).Stderr, "`o.customer` is null, reading field `credit`")
}
