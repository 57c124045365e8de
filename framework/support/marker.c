/* An empty library. LoaderWatch loads it to mark the end of the dynamic loader's list. */
extern int ferry_marker;
