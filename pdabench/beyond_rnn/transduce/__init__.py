"""`task: transduce`: Graves's RNN transducer, beside CTC and its prediction network."""
