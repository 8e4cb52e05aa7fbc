package symbolizer

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/internal/symbols/symfile"
)

const (
	// listingAge is how long another replica's upload may go unnoticed. The
	// reporter has a stack revised if that matters.
	listingAge = time.Second
	// sourceAge is the same for the replacement of a file that showed no damage.
	sourceAge = time.Minute

	replacedMark = "replaced-"
)

// listing says what is stored under an ID: each content and then, if any file has been replaced, how often.
type listing []string

func (l listing) contents() (contents []symfile.Content) {
	for _, entry := range l {
		if slices.Contains(symfile.Contents, symfile.Content(entry)) {
			contents = append(contents, symfile.Content(entry))
		}
	}
	return contents
}

func (l listing) replacements() (n int) {
	if len(l) > 0 {
		n, _ = strconv.Atoi(strings.TrimPrefix(l[len(l)-1], replacedMark)) // a content is no number
	}
	return n
}

type datedListing struct {
	listing
	made time.Time
}

// listed returns what held last did, if that is recent.
func (s *fileStore) listed(id elffile.ID, maxAge time.Duration) (held listing, known bool) {
	last, _ := s.listings.Get(id)
	return last.listing, time.Since(last.made) < maxAge
}

// held returns what is stored under an ID, or was within maxAge.
func (s *fileStore) held(ctx context.Context, id elffile.ID, maxAge time.Duration) (listing, error) {
	if maxAge == 0 {
		return s.look(ctx, id)
	} else if held, known := s.listed(id, maxAge); known {
		return held, nil
	}
	// When a listing runs out, all messages that are under way want it at once.
	held, err, _ := s.looking.Do(string(id), func() (any, error) { return s.look(context.WithoutCancel(ctx), id) })
	return held.(listing), err
}

func (s *fileStore) look(ctx context.Context, id elffile.ID) (listing, error) {
	s.mu.Lock()
	changes := s.changes
	s.mu.Unlock()
	found, replacements := datedListing{made: time.Now()}, 0
	for _, content := range symfile.Contents {
		if info, err := s.cachedInfo(ctx, symfile.Name{ID: id, Content: content}.String()); err != nil {
			return nil, err
		} else if info != nil {
			found.listing = append(found.listing, string(content))
			replacements += replacementsOf(info)
		}
	}
	if replacements > 0 {
		found.listing = append(found.listing, replacedMark+strconv.Itoa(replacements))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if changes == s.changes {
		s.listings.Add(id, found)
	}
	return found.listing, nil
}

// forget has the next question about an ID go to the bus.
func (s *fileStore) forget(id elffile.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listings.Remove(id)
	s.looking.Forget(string(id))
	s.changes++
}
