// clang dies of this, and prints its stack.
#pragma clang __debug parser_crash
