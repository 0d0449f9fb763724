"""Translates between chat completions, Messages and stateless Responses. It does no I/O.

A request is read into one neutral form (`request`) and written from it. An answer is read into one sequence of events
(`answer`) and written from that. So six directions need only a reader and a writer of each for each interface.
"""
