/* A library with nothing in it. LoaderWatch loads it to mark the end of the dynamic linker's list. */
extern int ferry_marker;
