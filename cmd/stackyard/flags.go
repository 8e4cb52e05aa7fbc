package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/stackyard/stackyard/pkg/events"
)

// originFlags adds --service, --release and --label. purpose begins their help.
func originFlags(flags *pflag.FlagSet, purpose string) *events.Origin {
	origin := &events.Origin{Labels: map[string]string{}}
	checked := func(set func(string) error) func(string) error {
		return func(value string) error {
			if err := set(strings.ToValidUTF8(value, "?")); err != nil {
				return err
			}
			return origin.Check()
		}
	}
	flags.Func("service", purpose+" this service `name`", checked(func(v string) error { origin.Service = v; return nil }))
	flags.Func("release", purpose+" this release `name`", checked(func(v string) error { origin.Release = v; return nil }))
	flags.Func("label", purpose+" this `key=value`; may be repeated", checked(func(v string) error {
		key, value, ok := strings.Cut(v, "=")
		if !ok {
			return errors.New("want key=value")
		}
		origin.Labels[key] = value
		return nil
	}))
	return origin
}

// enumFlag adds a flag that takes the tokens of a protobuf enum, given its names by number.
func enumFlag[E interface {
	~int32
	Token() string
}](flags *pflag.FlagSet, target *E, name, purpose string, names map[int32]string) {
	var tokens []string
	values := slices.Sorted(maps.Keys(names))[1:] // 0 is unspecified
	for _, value := range values {
		tokens = append(tokens, E(value).Token())
	}
	choices := strings.Join(tokens, ", ")
	flags.Func(name, fmt.Sprintf("%s this `%s`: %s", purpose, name, choices), func(token string) error {
		i := slices.Index(tokens, strings.ToLower(token))
		if i < 0 {
			return fmt.Errorf("want one of %s", choices)
		}
		*target = E(values[i])
		return nil
	})
}

// parseDuration is time.ParseDuration, with whole days too.
func parseDuration(text string) (time.Duration, error) {
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return time.Duration(days) * 24 * time.Hour, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("want a length of time, such as 90m, 12h or 7d")
	}
	return d, nil
}

// timeFlag adds a flag that takes a time, or how long ago that was.
func timeFlag(flags *pflag.FlagSet, name, purpose string, set func(time.Time)) {
	flags.Func(name, purpose+" this `time`: 12h or 7d ago, or such as 2030-01-31T09:00:00Z", func(text string) error {
		if d, err := parseDuration(text); err == nil {
			set(time.Now().Add(-d))
			return nil
		}
		// The last two are local, as are the times that are shown.
		for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
			if t, err := time.ParseInLocation(layout, text, time.Local); err == nil {
				set(t)
				return nil
			}
		}
		return errors.New("want a length of time, such as 90m, 12h or 7d, or a time, such as 2030-01-31T09:00:00Z")
	})
}

// maxRate is where copying stacks would take a tenth of the time that is sampled, or more.
const maxRate = 10_000

// defaultBursts costs a program well under 1%.
const defaultBursts = 11

// rateFlag adds a flag that says how many things to take for each busy second of a thread.
func rateFlag(flags *pflag.FlagSet, name, things string, rate int) *int {
	flags.Func(name, fmt.Sprintf("take so `many` %s for each busy second of a thread (default %d)", things, rate), func(text string) (err error) {
		if rate, err = strconv.Atoi(text); err != nil || rate < 1 || rate > maxRate {
			return fmt.Errorf("want a whole number from 1 to %d", maxRate)
		}
		return nil
	})
	return &rate
}
