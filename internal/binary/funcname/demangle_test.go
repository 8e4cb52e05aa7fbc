package funcname

import (
	"cmp"
	"regexp"
	"strings"
	"testing"

	"github.com/stackyard/stackyard/internal/testkit/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m) }

// dependentSymbols returns the symbols of some templates whose signatures have unresolved names, by the templates' names.
func dependentSymbols(t *testing.T, compiler string) map[string]string {
	wanted := regexp.MustCompile(`(?m)^_Z(?:N4shop\d+(one_scope|two_scopes|from_parameter|declared|all)I|St4(swap)IN4shop5Order).*$`)
	listing := testprog.Run(t, "", "nm", "-j", testprog.Compile(t, compiler, "programs/dependent.cc", "-c", "-std=c++20"))
	symbols := map[string]string{}
	for _, match := range wanted.FindAllStringSubmatch(listing, -1) {
		symbols[match[1]+match[2]] = match[0]
	}
	if len(symbols) != 6 {
		t.Fatalf("%s made %v", compiler, symbols)
	}
	return symbols
}

// LLVM reads clang's symbols rightly, and the same template has the same parameters from gcc.
func TestParametersAfterUnresolvedNames(t *testing.T) {
	parameters := func(name string) string { return strings.ReplaceAll(name[strings.LastIndex(name, "(")+1:], " ", "") }
	fromGCC := dependentSymbols(t, "g++")
	// Both compilers write T::A<T>::b alike and count it differently, and the symbol does not say which one wrote it.
	delete(fromGCC, "from_parameter")
	for template, fromClang := range dependentSymbols(t, "clang++") {
		want := strings.TrimSpace(testprog.Run(t, "", "llvm-cxxfilt", fromClang))
		for _, symbol := range []string{fromClang, cmp.Or(fromGCC[template], fromClang)} {
			for _, got := range []string{Demangle(symbol), string(new(LLVM).Demangle(symbol))} {
				if parameters(got) != parameters(want) || Canonical(got) != Canonical(want) {
					t.Errorf("%s\n got %s\nwant %s", symbol, got, want)
				}
			}
		}
	}
}

func TestAConversionThatIsATemplate(t *testing.T) {
	const symbol = "_ZNK2ns1WIiEcvT_IlEEv"
	want := strings.TrimSpace(testprog.Run(t, "", "llvm-cxxfilt", symbol))
	for _, got := range []string{Demangle(symbol), string(new(LLVM).Demangle(symbol))} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
