#pragma once

// From now on, Ctrl-C and SIGTERM only ask the program to stop. A second one ends it at once.
void catch_interrupts();

// Whether any rank has been asked to stop. All ranks call it together.
bool interrupted();
