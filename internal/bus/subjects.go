package bus

import (
	"fmt"

	"github.com/stackyard/stackyard/pkg/events"
)

// Streams, and the subjects that name no partition.
const (
	// LayoutStream holds no message. Its metadata is the Layout, which any user may read.
	LayoutStream = "STACKYARD_LAYOUT"
	// CrashStream is the symbolizer's work queue.
	CrashStream = "STACKYARD_CRASHES"
	// SnippetStream is the work queue of the runners that take snippets.
	SnippetStream = "STACKYARD_SNIPPETS"
	// DeadStream holds an events.DeadLetter under DeadPrefix and its ID.
	DeadStream = "STACKYARD_DEAD"
	DeadPrefix = "stackyard.dead."
	// MemberStream holds each process's latest events.Member under MemberPrefix, its role and an ID.
	MemberStream = "STACKYARD_MEMBERS"
	MemberPrefix = "stackyard.members."
	// FileBucket is the object store of binaries and debug files. FileStream holds it, under FilePrefix.
	FileBucket = "STACKYARD_FILES"
	FileStream = "OBJ_" + FileBucket
	FilePrefix = "$O." + FileBucket + "."

	// LossSubject takes a wire.Loss, for CrashStream.
	LossSubject = "stackyard.losses"

	// OfferSubject takes anyone's files. ReplaceSubject takes a person's, which may replace a copy that shows no damage,
	// or be sources.
	OfferSubject   = "stackyard.symbols.offer"
	ReplaceSubject = "stackyard.symbols.replace"
	ModulesSubject = "stackyard.symbols.list"
	NamesSubject   = "stackyard.symbols.names"
	BlocksSubject  = "stackyard.symbols.blocks"
	// SourceSubject answers a wire.SourceQuery.
	SourceSubject = "stackyard.symbols.source"
	// RevisionPrefix begins the subjects of stacks to be symbolized again, and CrashPrefix those of new ones.
	RevisionPrefix = "stackyard.revisions."
	CrashPrefix    = "stackyard.crashes."
)

// Partition is one share of the reporter's work, and one of the aggregator's.
type Partition int

// LogSubject is where the entries of the reporter's log, each a wire.LogEntry, are published.
func (p Partition) LogSubject() string { return Issues.Log(p).Subject() }

// SampleSubject is where those of the aggregator's, each a wire.SampleBatch, are.
func (p Partition) SampleSubject() string { return Profiles.Log(p).Subject() }

// IssuesSubject answers a wire.IssueQuery.
func (p Partition) IssuesSubject() string { return fmt.Sprintf("stackyard.query.%d.issues", p) }

// ReceiptSubject answers a wire.ReceiptQuery.
func (p Partition) ReceiptSubject() string { return fmt.Sprintf("stackyard.query.%d.receipt", p) }

// WantedSubject answers a wire.PageRequest with the modules that lack symbols.
func (p Partition) WantedSubject() string { return fmt.Sprintf("stackyard.query.%d.wanted", p) }

// ProgressSubject answers with a wire.Progress, once the log as it stands is folded.
func (p Partition) ProgressSubject() string { return fmt.Sprintf("stackyard.query.%d.progress", p) }

// CommandSubject answers a wire.Command with its wire.Outcome.
func (p Partition) CommandSubject() string { return fmt.Sprintf("stackyard.command.%d", p) }

// RuleSubject answers with the wire.Rule.
func (p Partition) RuleSubject() string { return fmt.Sprintf("stackyard.query.%d.rule", p) }

// NeededSubject answers with the wire.Needed of open issues.
func (p Partition) NeededSubject() string { return fmt.Sprintf("stackyard.query.%d.needed", p) }

// SampledSubject answers with the wire.Needed of the samples and branches that are kept.
func (p Partition) SampledSubject() string { return fmt.Sprintf("stackyard.query.%d.sampled", p) }

// ProfileSubject answers a wire.ProfileQuery.
func (p Partition) ProfileSubject() string { return fmt.Sprintf("stackyard.query.%d.profile", p) }

// ImportSubject answers a wire.Import.
func (p Partition) ImportSubject() string { return fmt.Sprintf("stackyard.query.%d.import", p) }

// TimelineSubject answers a wire.TimelineQuery.
func (p Partition) TimelineSubject() string { return fmt.Sprintf("stackyard.query.%d.timeline", p) }

// BranchSubject answers a wire.BranchQuery.
func (p Partition) BranchSubject() string { return fmt.Sprintf("stackyard.query.%d.branches", p) }

// CrashSubject is where a service's raw occurrences are published.
func CrashSubject(service string) string { return CrashPrefix + events.ServiceToken(service) }

// RevisionSubject is where a service's stacks are sent to be symbolized again.
func RevisionSubject(service string) string { return RevisionPrefix + events.ServiceToken(service) }

// Partitioned is a service whose state is a fold over a log for each partition.
type Partitioned struct {
	Name string
	// stream and token are part of its streams' names and of their subjects.
	stream, token string
	// logShare and checkpointShare are the hundredths of the storage that all its logs get, and its checkpoints.
	logShare, checkpointShare int64
}

// The two partitioned services.
var (
	Issues   = Partitioned{"reporter", "LOG", "log", 10, 10}
	Profiles = Partitioned{"aggregator", "SAMPLES", "samples", 12, 24}
)

// CheckpointStream holds the checkpoints of all its partitions.
func (k Partitioned) CheckpointStream() string { return "STACKYARD_" + k.stream + "_CHECKPOINTS" }

// CheckpointPrefix begins their subjects.
func (k Partitioned) CheckpointPrefix() string { return "stackyard.checkpoints." + k.token + "." }

// LogPrefix begins the subjects of its logs.
func (k Partitioned) LogPrefix() string { return "stackyard." + k.token + "." }

// Log returns that of one partition.
func (k Partitioned) Log(p Partition) Log { return Log{k, p} }

// Log is all that one partition of one service is a fold of.
type Log struct {
	Partitioned
	Partition Partition
}

// Stream names it. With a stream to itself a log's sequence numbers have no gaps, so a lost entry shows.
func (l Log) Stream() string { return fmt.Sprintf("STACKYARD_%s_%d", l.stream, l.Partition) }

// Subject is where its entries are published.
func (l Log) Subject() string { return fmt.Sprint(l.LogPrefix(), l.Partition) }

// StatusSubject answers with an events.PartitionStatus.
func (l Log) StatusSubject() string {
	return fmt.Sprintf("stackyard.query.%d.%s", l.Partition, l.Name)
}

// CheckpointSubject returns that of a part of its checkpoints.
func (l Log) CheckpointSubject(part string) string {
	return fmt.Sprintf("%s%d.%s", l.CheckpointPrefix(), l.Partition, part)
}
