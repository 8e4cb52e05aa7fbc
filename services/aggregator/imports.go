package aggregator

import (
	"context"

	"github.com/stackyard/stackyard/internal/partition/fold"
	"github.com/stackyard/stackyard/internal/partition/store"
	"github.com/stackyard/stackyard/internal/wire"
)

// noteImport is called for a batch that has just been admitted. Only that of a file has a receipt.
func noteImport(tx *fold.Tx, batch *wire.SampleBatch) {
	if batch.GetReadTime() != 0 {
		tx.SetReceipt(batch.GetId(), &wire.Import{ReadTime: batch.GetReadTime()})
	}
}

// imported says which reading of a file has been counted.
func (p *partition) imported(ctx context.Context, q *wire.Import) (*wire.Import, error) {
	if err := p.CatchUp(ctx); err != nil {
		return nil, err
	}
	counted := &wire.Import{}
	err := p.DB.View(func(r *store.Reader) { fold.Receipt(r, q.GetBatchId(), counted) })
	return counted, err
}
