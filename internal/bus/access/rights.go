// Package access makes a fleet's credentials: TLS for its bus, and a NATS user for each role.
package access

import (
	"slices"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/pkg/events"
)

// Roles names the users.
var Roles = []string{"runner", "snippets", "symbolizer", "aggregator", "reporter", "person", "dumper", "subscriber", "admin"}

// rights lists the subjects that a user may use. All else is denied.
type rights struct{ publish, subscribe []string }

func publish(subjects ...string) rights   { return rights{publish: subjects} }
func subscribe(subjects ...string) rights { return rights{subscribe: subjects} }

func all(parts ...rights) (sum rights) {
	for _, r := range parts {
		sum = rights{append(sum.publish, r.publish...), append(sum.subscribe, r.subscribe...)}
	}
	return rights{slices.Compact(slices.Sorted(slices.Values(sum.publish))), slices.Compact(slices.Sorted(slices.Values(sum.subscribe)))}
}

func api(stream string, verbs ...string) (r rights) {
	for _, verb := range verbs {
		r.publish = append(r.publish, "$JS.API.STREAM."+verb+"."+stream)
	}
	return r
}

// consume lets a user read a whole stream.
func consume(stream string) (r rights) {
	for _, verb := range []string{"CREATE", "INFO", "DELETE", "MSG.NEXT"} {
		r.publish = append(r.publish, "$JS.API.CONSUMER."+verb+"."+stream+".>")
	}
	return all(r, api(stream, "INFO"),
		publish("$JS.ACK."+stream+".>", "$JS.FC."+stream+".>", "$JS.ACK.*.*."+stream+".>", "$JS.FC.*.*."+stream+".>"))
}

func query(names ...string) (subjects []string) {
	for _, name := range names {
		subjects = append(subjects, "stackyard.query.*."+name)
	}
	return subjects
}

func ask(subjects ...string) rights { return publish(append(subjects, bus.RestPrefix+"*")...) }

func answer(subjects ...string) rights {
	return all(subscribe(append(subjects, bus.RestPrefix+"*")...), publish(events.InboxPrefix+"*."+bus.AnswerToken+".*"))
}

// keep is for the owner of partitions. A wildcard stands for a whole token, so each stream that there may be is named.
func keep(k bus.Partitioned, partitions int) rights {
	r := all(api(k.CheckpointStream(), "MSG.GET", "PURGE"), publish(k.CheckpointPrefix()+">"), answer(query(k.Name)...))
	for p := range bus.Partition(partitions) {
		r = all(r, publish(k.Log(p).Subject()), consume(k.Log(p).Stream()), api(k.Log(p).Stream(), "MSG.GET", "PURGE"))
	}
	return r
}

// rightsOf takes each role's public key, which names its inbox.
func rightsOf(role string, keys map[string]string, partitions int) rights {
	inbox := func(role string) string { return events.InboxPrefix + keys[role] + "." }
	logs := bus.Issues.LogPrefix() + "*"
	commands := "stackyard.command.*"
	var (
		anyone  = all(api(bus.LayoutStream, "INFO"), subscribe(inbox(role)+">"))
		member  = all(anyone, publish(bus.MemberPrefix+role+".*"))
		service = all(member, api("*", "INFO"), api(bus.LayoutStream, "CREATE", "UPDATE"), publish(bus.DeadPrefix+"*", "$JS.API.STREAM.NAMES"))
		// The reporter needs this for its web pages.
		look = all(api("*", "INFO"), consume(events.ReportStream), consume(bus.MemberStream),
			ask("stackyard.query.*.*", commands, bus.ModulesSubject, bus.SourceSubject))
		capture = publish(bus.CrashPrefix+"*", bus.LossSubject, events.OccurrencePrefix+"*", bus.Profiles.LogPrefix()+"*", bus.OfferSubject,
			inbox("symbolizer")+bus.AnswerToken+".*")
	)
	for _, stream := range (bus.Layout{PartitionCount: partitions, Fleet: true}).Streams() {
		service = all(service, api(stream.Name, "CREATE", "UPDATE"))
	}
	switch role {
	case "runner":
		return all(member, capture, subscribe(bus.DumpPrefix+"*"), publish(inbox("dumper")+bus.AnswerToken+".*"))
	case "dumper":
		return all(anyone, consume(bus.MemberStream), ask(bus.DumpPrefix+"*", bus.StacksSubject))
	case "snippets":
		return all(member, consume(bus.SnippetStream), subscribe(events.SnippetRunnersSubject),
			publish(events.SnippetAnswerPrefix+"*", bus.CrashPrefix+"*", inbox("person")+">", inbox("admin")+">"))
	case "symbolizer":
		return all(service, consume(bus.CrashStream), api(bus.CrashStream, "MSG.GET", "PURGE"), consume(bus.FileStream),
			api(bus.FileStream, "MSG.GET", "PURGE"),
			publish(bus.FilePrefix+">", logs, events.InboxPrefix+"*."+bus.ChunkToken+".*"), answer("stackyard.symbols.*"),
			ask(query("needed", "sampled")...))
	case "aggregator":
		return all(service, keep(bus.Profiles, partitions), publish(logs), ask(bus.NamesSubject, bus.BlocksSubject),
			answer(query("profile", "timeline", "branches", "sampled", "import")...))
	case "reporter":
		served := append(query("issues", "receipt", "wanted", "progress", "rule", "needed"), commands)
		return all(service, keep(bus.Issues, partitions), publish(events.Filter{}.Subject(), bus.RevisionPrefix+"*"),
			api(events.ReportStream, "MSG.GET", "MSG.DELETE", "PURGE"), consume(bus.DeadStream), api(bus.DeadStream, "MSG.DELETE"),
			answer(served...), look, publish(bus.Profiles.LogPrefix()+"*")) // the last for profiles that are posted to its API
	case "person":
		return all(anyone, capture, look, ask(bus.StacksSubject),
			consume(bus.DeadStream), subscribe(events.Filter{}.Subject(), events.SnippetAnswerPrefix+"*"),
			publish(bus.ReplaceSubject, events.SnippetQueuePrefix+"*", events.SnippetRunnersSubject, inbox("snippets")+">"))
	case "subscriber":
		// The second inbox is for other clients than ours. The default one would show it an admin's replies.
		return all(anyone, consume(events.ReportStream), publish(bus.LossSubject), subscribe("stackyard.reports.>", "_INBOX_subscriber.>"))
	default:
		return all(publish(">"), subscribe(">"))
	}
}
